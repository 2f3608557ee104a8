"""Triton: tiles on tensor cores, scaled after each block of k; with few tiles, k is split over two launches"""

import torch
import triton
import triton.language as tl
from torch import Tensor

NEEDS = "sm_89+"

BLOCK = tl.constexpr(128)
# Tiles that run together cover this many rows of tiles, and so share most of their inputs in L2.
GROUP = tl.constexpr(16)


@triton.jit
def multiply(
    a: tl.tensor,
    b: tl.tensor,
    a_scale: tl.tensor,
    b_scale: tl.tensor,
    out: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    blocks: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    split, splits, per_group = tl.program_id(1), tl.num_programs(1), GROUP * tl.cdiv(n, COLUMNS)
    top, within = tl.program_id(0) // per_group * GROUP, tl.program_id(0) % per_group
    height = tl.minimum(tl.cdiv(m, ROWS) - top, GROUP)
    left = (within // height * COLUMNS).to(tl.int64)
    rows = ((top + within % height) * ROWS + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    columns, terms = left + tl.arange(0, COLUMNS)[None, :], tl.arange(0, BLOCK)
    # Past the edge, the last row stands in.
    a_rows, b_rows = tl.minimum(rows, m - 1), tl.minimum(columns, n - 1)
    a_tile, b_tile = a + a_rows * blocks * BLOCK + terms[None, :], b + b_rows * blocks * BLOCK + terms[:, None]
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for block in tl.range(split * blocks // splits, (split + 1) * blocks // splits, num_stages=STAGES):
        scales = tl.load(a_scale + tl.cast(block, tl.int64) * m + a_rows)
        scales *= tl.load(b_scale + left // BLOCK * blocks + block)
        total += tl.dot(tl.load(a_tile + block * BLOCK), tl.load(b_tile + block * BLOCK)) * scales
    tl.store(out + (split * m + rows) * n + columns, total, (rows < m) & (columns < n))


@triton.jit
def add_parts(parts: tl.tensor, out: tl.tensor, size: tl.tensor, SPLITS: tl.constexpr, COUNT: tl.constexpr) -> None:
    index = tl.program_id(0) * COUNT + tl.arange(0, COUNT)
    total = tl.zeros([COUNT], tl.float32)
    for split in tl.static_range(SPLITS):
        total += tl.load(parts + split * size + index, index < size)
    tl.store(out + index, total, index < size)


def custom_kernel(data: tuple[Tensor, ...]) -> Tensor:
    a, b, a_scale, b_scale, out = data
    a, b, a_scale, b_scale, out = (each.contiguous() for each in (a, b, a_scale.t(), b_scale, out))
    (m, n), blocks = out.shape, len(a_scale)
    sms = torch.cuda.get_device_properties(a.device).multi_processor_count
    rows = min(max(triton.next_power_of_2(m), 16), 64)
    # Narrow tiles give every SM some weights to read. Both kinds fit in 99 KiB of shared memory.
    columns, stages = (32, 6) if triton.cdiv(m, rows) * triton.cdiv(n, 128) < sms // 2 else (128, 4)
    tiles = triton.cdiv(m, rows) * triton.cdiv(n, columns)
    splits = max(min(sms // tiles, blocks, 8), 1)
    parts = out if splits == 1 else out.new_empty(splits, m, n, dtype=torch.float32)
    multiply[tiles, splits](a, b, a_scale, b_scale, parts, m, n, blocks, rows, columns, stages, num_stages=stages)
    if splits > 1:
        add_parts[(triton.cdiv(m * n, 512),)](parts, out, m * n, splits, 512)
    return out
