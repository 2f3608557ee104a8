"""CUDA: a single pass, in which each tile looks back at the sums that earlier tiles publish"""

from pathlib import Path

import torch
from torch import Tensor

from kbench import load_kernel

NEEDS = "gpu"

SOURCE = Path(__file__).with_name("look_back.cu")
# A tile stays in registers while its block waits, so the more of them hold values, the busier the memory is kept.
LARGE = {"THREADS": 128, "ROWS": 24}
# On a shorter input, smaller tiles share the work more evenly among the SMs.
SMALL = {"THREADS": 256, "ROWS": 8}
LARGE_FROM = 1 << 26
# Each status word has a 128-byte line to itself, so that the polls of one do not hold up the others.
SPACING = 16


def custom_kernel(data: tuple[Tensor, Tensor]) -> Tensor:
    x, out = (each.contiguous() for each in data)
    shape = LARGE if len(x) >= LARGE_FROM else SMALL
    tiles = -(-len(x) // (4 * shape["THREADS"] * shape["ROWS"]))
    # Cleared for each call, so nothing that another call did or left undone can reach this one.
    status = x.new_zeros(tiles * SPACING, dtype=torch.int64) if tiles > 1 else None
    load_kernel(SOURCE, "scan", {**shape, "SPACING": SPACING}).launch(tiles, shape["THREADS"], x, len(x), status, out)
    return out
