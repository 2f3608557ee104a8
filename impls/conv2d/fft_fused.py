"""CUDA: tiled FFT in four launches, with the transforms in registers and the products on tensor cores"""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kbench import load_kernel

NEEDS = "sm_80+"

TRANSFORMS = Path(__file__).with_name("_tile_transforms.cu")
FILTERS = Path(__file__).with_name("_filter_transform.cu")
PRODUCT = Path(__file__).with_name("_spectral_product.cu")

# A thread holds one complex line of a tile, and 64 of those values take half of the registers that it may have.
TILES = (8, 16, 24, 32, 40, 48, 56, 64)
# The kernels' units: channels that lie side by side in the spectra, the filters that the tensor cores take at once,
# and the most tiles that a block of the product takes.
GROUP = 8
SET = 32
BLOCK_TILES = 64
# This many filters past the last whole set cost less without the tensor cores than another set would.
MOST_TAIL = 4
# The tiles go through in rounds whose spectra take about this much memory.
ROUND_BYTES = 512 << 20
# Filters' spectra well past the size of L2 go to memory and back. They are stored in 20 bits, for 4 times the error.
PACKED_FROM = 128 << 20
# The least that any GPU since sm_80 gives a block.
SHARED_BYTES = 99 << 10


class Plan(NamedTuple):
    tile: int
    span: int  # the width of the pieces that a filter is cut into, which is all of it unless it is very wide
    across: int  # tiles in each direction of an image
    groups: int  # of input channels, where each piece of a filter counts as a channel


def _cdiv(count: int, unit: int) -> int:
    return -(-count // unit)


def _filter_block(plan: Plan) -> tuple[int, int, int]:
    """The rows and columns that a block of the filters' transform loads, its threads and its shared memory."""
    span, threads = 8 * _cdiv(plan.span, 8), GROUP * plan.tile // 2
    return span, threads, threads * 16 * (span // 2 + 1)


@functools.lru_cache(maxsize=64)
def choose_plan(size: int, taps: int, channels: int, batch: int) -> Plan:
    """Small tiles waste their overlap, and large ones swell the filters' spectra."""

    def plan(tile: int, widest: int) -> Plan:
        pieces = _cdiv(taps, widest)
        span = _cdiv(taps, pieces)
        return Plan(tile, span, _cdiv(size - taps + 1, tile - span + 1), _cdiv(pieces**2 * channels, GROUP))

    def cost(each: Plan) -> float:
        tiles, inputs = batch * each.across**2, each.groups * GROUP
        # In values moved. Each spectrum is written once and read once. On an H100, a tile's channel costs about two
        # more for each set of filters that it meets.
        outputs = _cdiv(channels, GROUP) * GROUP
        spectra = (tiles + channels) * inputs + tiles * outputs
        products = 2 * tiles * inputs * max(outputs, SET) / SET
        # Past 48, an SM holds one block of the transforms, so nothing loads while that block computes.
        return each.tile**2 * (2 * spectra + products) * (1.15 if each.tile > 48 else 1)

    plans = (plan(tile, tile * quarters // 4) for tile in TILES for quarters in (4, 3, 2))
    return min((each for each in plans if _filter_block(each)[2] <= SHARED_BYTES), key=cost)


def _transform(name: str, tile: int, windows: int, *args: Tensor | int) -> None:
    line_bytes = 16 * (tile // 2 + 1)
    gpu: Any = torch.cuda.get_device_properties()
    # A whole group to a block makes each access to the spectra 64 bytes. Half a group still fills a sector.
    images = GROUP if GROUP * tile // 2 * line_bytes <= gpu.shared_memory_per_block_optin else GROUP // 2
    kernel, threads = load_kernel(TRANSFORMS, name, {"TILE": tile, "IMAGES": images}), images * tile // 2
    kernel.launch(windows // images, threads, *args, shared_bytes=threads * line_bytes)


def _transform_filters(w: Tensor, plan: Plan, packed: bool) -> Tensor:
    (channels, _, taps, _), (span, threads, shared_bytes) = w.shape, _filter_block(plan)
    spectra = w.new_empty(plan.groups, plan.tile**2 // 4 + 1, channels, GROUP * (3 if packed else 4), dtype=torch.int32)
    kernel = load_kernel(FILTERS, "transform", {"TILE": plan.tile, "SPAN": span, "PACKED": int(packed)})
    kernel.launch(plan.groups * channels, threads, w, spectra, taps, channels, plan.span, shared_bytes=shared_bytes)
    return spectra


def _multiply(of_filters: Tensor, of_tiles: Tensor, products: Tensor, tiles: int, packed: bool) -> None:
    (groups, pairs, filters, _), hopper = of_filters.shape, torch.cuda.get_device_properties().major == 9
    # The tiles are shared out evenly, in the MMA's steps of 8.
    tile_blocks = _cdiv(tiles, BLOCK_TILES)
    steps, tail = _cdiv(tiles, 8 * tile_blocks), filters % SET if filters > SET and filters % SET <= MOST_TAIL else 0
    # With packed filters the kernel waits for its own instructions, which larger blocks need fewer of. Otherwise more
    # blocks hide more of the wait for memory.
    sets, depth, stages, resident = (4, 2, 2, 2) if packed and hopper else (2, 1, 4, 3) if tail else (2, 1, 3, 4)
    defines = {"STEPS": steps, "SETS": sets, "TAIL": tail, "DEPTH": depth, "STAGES": stages, "RESIDENT": resident}
    kernel = load_kernel(PRODUCT, "multiply", defines | {"PACKED": int(packed), "WGMMA": int(hopper)})
    blocks = 2 * pairs * _cdiv(filters - tail, sets * SET) * tile_blocks
    group_bytes = 512 * steps + (96 if packed else 64) * (sets * SET + tail)
    shared_bytes = 2048 * steps * depth + stages * (depth * group_bytes + 8)
    sizes = (2 * pairs, groups, filters, tiles)
    kernel.launch(blocks, 128, of_filters, of_tiles, products, *sizes, shared_bytes=shared_bytes)


def custom_kernel(data: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    x, w, out = (tensor.contiguous() for tensor in data)
    (batch, channels, size, _), taps, side = x.shape, w.shape[-1], out.shape[-1]
    tile, span, across, groups = plan = choose_plan(size, taps, channels, batch)
    inputs, outputs = GROUP * groups, GROUP * _cdiv(channels, GROUP)
    frequencies, all_tiles = tile**2 // 2 + 2, batch * across**2
    # Each round reads the filters' spectra again, so it may always take as many tiles as there are filters.
    rounds = _cdiv(all_tiles, max(channels, ROUND_BYTES // (8 * frequencies * (inputs + outputs))))
    per_round = _cdiv(all_tiles, rounds)
    packed = 8 * frequencies * inputs * channels >= PACKED_FROM
    of_filters = _transform_filters(w, plan, packed)
    of_tiles = x.new_empty(frequencies * inputs * per_round, dtype=torch.complex64)
    products = x.new_empty(4 * _cdiv(frequencies, 4) * outputs * per_round, dtype=torch.complex64)

    for first in range(0, all_tiles, per_round):
        tiles = min(per_round, all_tiles - first)
        which = (across, first, tiles)
        _transform("forward", tile, inputs * tiles, x, of_tiles, size, taps, channels, span, *which)
        _multiply(of_filters, of_tiles, products, tiles, packed)
        _transform("inverse", tile, outputs * tiles, products, out, side, channels, tile - span + 1, *which)
    return out
