"""Triton: tiles on tensor cores; on Hopper, large products by persistent programs that the copy engine feeds"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

NEEDS = "triton"


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


# A larger tile loads fewer bytes for each product, but leaves SMs idle on a small output. The largest comes first.
WIDE, SQUARE = Tile(128, 256, 64, 8, 3), Tile(128, 128, 64, 4, 5)
HOPPER_TILES = [WIDE, SQUARE, Tile(64, 128, 64, 4, 6), Tile(64, 32, 128, 4, 4)]
# A wide tile does the work of two square ones in the time of this many.
WIDE_COST = 1.93
# These fit the 64 KiB of shared memory that any card with tensor cores has.
OTHER_TILES = [Tile(128, 128, 32, 4, 3), Tile(64, 64, 32, 4, 3)]
# Tiles that run together cover this many rows of tiles, and so share most of their inputs in L2.
GROUP = 8


@triton.jit
def corner(
    tile: tl.tensor, m: tl.tensor, n: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr, GROUP: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    per_group = GROUP * tl.cdiv(n, COLUMNS)
    first, within = tile // per_group * GROUP, tile % per_group
    height = tl.minimum(tl.cdiv(m, ROWS) - first, GROUP)
    return (first + within % height) * ROWS, within // height * COLUMNS


@triton.jit
def multiply(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    top, left = corner(tl.program_id(0), m, n, ROWS, COLUMNS, GROUP)
    # 64-bit offsets, for matrices past 2^31 elements.
    rows = (top + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    columns = (left + tl.arange(0, COLUMNS))[None, :]
    terms = tl.arange(0, DEPTH)
    a_tile, b_tile = a + rows * k + terms[None, :], b + terms.to(tl.int64)[:, None] * n + columns
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for done in range(0, k, DEPTH):
        a_values = tl.load(a_tile, mask=(rows < m) & (terms[None, :] < k - done), other=0.0)
        b_values = tl.load(b_tile, mask=(terms[:, None] < k - done) & (columns < n), other=0.0)
        total = tl.dot(a_values, b_values, total)
        a_tile += DEPTH
        b_tile += tl.cast(n, tl.int64) * DEPTH
    tl.store(out + rows * n + columns, total.to(tl.float16), mask=(rows < m) & (columns < n))


@triton.jit
def multiply_persistently(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    """The copy engine reads zeros past a matrix's edge and writes nothing there, so nothing needs a mask."""
    tiles = tl.cdiv(m, ROWS) * tl.cdiv(n, COLUMNS)
    # As one flat loop, a tile's first loads are under way while the tile before it is stored.
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=True):
        top, left = corner(tile, m, n, ROWS, COLUMNS, GROUP)
        total = tl.zeros([ROWS, COLUMNS], tl.float32)
        for step in range(tl.cdiv(k, DEPTH)):
            total = tl.dot(a.load([top, step * DEPTH]), b.load([step * DEPTH, left]), total)
        out.store([top, left], total.to(tl.float16))


def _count(tile: Tile, m: int, n: int) -> int:
    return int(triton.cdiv(m, tile.rows) * triton.cdiv(n, tile.columns))


def choose_tile(tiles: list[Tile], m: int, n: int, sms: int) -> Tile:
    """The largest that gives two thirds of the SMs work, unless its last wave wastes more than its size saves."""
    tile = next((each for each in tiles if 3 * _count(each, m, n) >= 2 * sms), tiles[-1])
    # An SM takes one tile at a time, so a last wave that is part empty lasts as long as a full one.
    wide_waves, square_waves = (triton.cdiv(_count(each, m, n), sms) for each in (WIDE, SQUARE))
    return SQUARE if tile == WIDE and square_waves < WIDE_COST * wide_waves else tile


def by_pointers(a: Tensor, b: Tensor, out: Tensor, tile: Tile) -> None:
    sizes = (*out.shape, len(b), tile.rows, tile.columns, tile.depth, GROUP)
    multiply[(_count(tile, *out.shape),)](a, b, out, *sizes, num_warps=tile.warps, num_stages=tile.stages)


def by_copy_engine(a: Tensor, b: Tensor, out: Tensor, tile: Tile, programs: int) -> None:
    blocks = [tile.rows, tile.depth], [tile.depth, tile.columns], [tile.rows, tile.columns]
    matrices = map(TensorDescriptor.from_tensor, (a, b, out), blocks)
    sizes = (*out.shape, len(b), tile.rows, tile.columns, tile.depth, GROUP)
    grid = (min(programs, _count(tile, *out.shape)),)
    multiply_persistently[grid](*matrices, *sizes, num_warps=tile.warps, num_stages=tile.stages)


def custom_kernel(data: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    a, b, out = matrices = [each.contiguous() for each in data]
    card = torch.cuda.get_device_properties(a.device) if a.is_cuda else None
    sms = card.multi_processor_count if card else 1
    # The copy engine takes only rows that start on 16 bytes.
    aligned = all(each.data_ptr() % 16 == 0 and each.stride(0) % 8 == 0 and each.stride(1) == 1 for each in matrices)
    hopper = aligned and card is not None and card.major == 9
    tile = choose_tile(HOPPER_TILES if hopper else OTHER_TILES, len(a), b.shape[1], sms)
    # Smaller tiles are done before the copy engine has made up for its slower start.
    if tile in (WIDE, SQUARE):
        by_copy_engine(a, b, out, tile, sms)
    else:
        by_pointers(a, b, out, tile)
    return out
