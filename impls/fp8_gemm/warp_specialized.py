"""CUDA for Hopper: the copy engine feeds wgmma; with few rows, clusters split k and add up in shared memory"""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from kbench import load_kernel

from ._tensor_map import tensor_map

NEEDS = "sm_90"

FEW_ROWS = Path(__file__).with_name("_few_rows.cu")
MANY_ROWS = Path(__file__).with_name("_many_rows.cu")
BLOCK = 128
# A tile of 256 weights does the work of two of 128 in the time of this many.
WIDE_COST = 1.85
MOST_SPLITS = 8


class Plan(NamedTuple):
    """For the kernel for few rows if `rows` is at most 64."""

    rows: int
    columns: int
    stages: int
    splits: int = 1
    turns: int = 1


def _cdiv(count: int, unit: int) -> int:
    return -(-count // unit)


def _stage_bytes(rows: int, columns: int) -> int:
    """The two tiles, their scales and two barriers."""
    return (rows + columns) * BLOCK + 4 * (rows + 4) + 16


def choose_plan(m: int, n: int, blocks: int, sms: int) -> Plan:
    def tiles(rows: int, columns: int) -> int:
        return _cdiv(m, rows) * _cdiv(n, columns)

    if m > 64 and 2 * tiles(128, 128) > sms:
        # An SM takes one tile at a time, so a last wave that is part empty lasts as long as a full one.
        wide = WIDE_COST * _cdiv(tiles(128, 256), sms) < _cdiv(tiles(128, 128), sms)
        return Plan(128, 256, stages=4) if wide else Plan(128, 128, stages=6)
    rows = min(max(1 << (m - 1).bit_length(), 8), 64)
    if tiles(rows, 64) > sms:
        # Five stages let two blocks share an SM.
        return Plan(rows, 128, stages=4, turns=2) if m > 64 else Plan(rows, 64, stages=5)
    splits = min(sms // tiles(rows, 64), blocks, MOST_SPLITS)
    # Larger clusters fit the GPU's groups of SMs only if some blocks share one.
    return Plan(rows, 64, stages=8, turns=2) if splits == 1 else Plan(rows, 64, 6 if splits == 2 else 5, splits)


def _few_rows(plan: Plan, operands: tuple[bytes, bytes], scales: tuple[Tensor, Tensor], out: Tensor) -> None:
    (m, n), (rows, columns, stages, splits, turns) = out.shape, plan
    warps = columns // 16
    # A block receives its share of the warps' sums from every warpgroup of the cluster, and has a barrier for them.
    shared_bytes = stages * _stage_bytes(rows, columns) + _cdiv(warps * rows // 8, splits) * splits * turns * 512 + 16
    kernel = load_kernel(FEW_ROWS, "multiply", {name.upper(): value for name, value in plan._asdict().items()})
    grid, threads = _cdiv(m, rows) * _cdiv(n, columns) * splits, 32 * warps * turns + 32
    kernel.launch(grid, threads, *operands, *scales, out, m, n, len(scales[0]), shared_bytes=shared_bytes)


def _many_rows(plan: Plan, operands: tuple[bytes, bytes], scales: tuple[Tensor, Tensor], out: Tensor, sms: int) -> None:
    (m, n), (rows, columns, stages, *_) = out.shape, plan
    # Half a tile of results waits there for the copy engine.
    shared_bytes = stages * _stage_bytes(rows, columns) + rows * columns
    kernel = load_kernel(MANY_ROWS, "multiply", {"COLUMNS": columns, "STAGES": stages})
    grid = min(_cdiv(m, rows) * _cdiv(n, columns), sms)
    kernel.launch(grid, 384, *operands, tensor_map(out, 16), *scales, m, n, len(scales[0]), shared_bytes=shared_bytes)


def _aligned(tensor: Tensor) -> Tensor:
    return tensor.contiguous() if tensor.data_ptr() % 16 == 0 else tensor.clone(memory_format=torch.contiguous_format)


def custom_kernel(data: tuple[Tensor, ...]) -> Tensor:
    a, b, a_scale, b_scale, out = data
    a, b, out, scales = _aligned(a), _aligned(b), _aligned(out), (a_scale.t().contiguous(), b_scale.contiguous())
    sms = torch.cuda.get_device_properties().multi_processor_count
    plan = choose_plan(len(a), len(b), len(scales[0]), sms)
    operands = tensor_map(a, plan.rows), tensor_map(b, plan.columns)
    if plan.rows <= 64:
        _few_rows(plan, operands, scales, out)
    else:
        _many_rows(plan, operands, scales, out, sms)
    return out
