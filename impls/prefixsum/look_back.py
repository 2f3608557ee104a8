"""CUDA: a single pass, in which each tile looks back at the sums that earlier tiles publish"""

from pathlib import Path

import torch
from torch import Tensor

from kbench import load_kernel

NEEDS = "gpu"

SOURCE = Path(__file__).with_name("look_back.cu")
# A tile stays in registers while its block waits, so the more of them hold values, the busier the memory is kept.
LARGE = {"THREADS": 256, "ROWS": 8, "BLOCKS": 4, "SPACING": 1, "PAUSE_NS": 0}
# A short input needs smaller tiles to reach every SM.
SMALL = {**LARGE, "ROWS": 4}
LARGE_FROM = 1 << 21
ACCESS = {"LOAD": "__ldg", "STORE": "__stwb"}


def custom_kernel(data: tuple[Tensor, Tensor]) -> Tensor:
    x, out = (each.contiguous() for each in data)
    shape = LARGE if len(x) >= LARGE_FROM else SMALL
    tiles = -(-len(x) // (4 * shape["THREADS"] * shape["ROWS"]))
    # Cleared for each call, so nothing that another call did or left undone can reach this one.
    status = x.new_zeros(tiles * shape["SPACING"], dtype=torch.int64) if tiles > 1 else None
    load_kernel(SOURCE, "scan", {**shape, **ACCESS}).launch(tiles, shape["THREADS"], x, len(x), status, out)
    return out
