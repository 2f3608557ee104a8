"""Triton: partial sums, then a second launch that adds them"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._partial import BLOCK, MAX_PROGRAMS, WARPS, partial_sum, program_count

NEEDS = "triton"


@triton.jit
def sum_shares(x: tl.tensor, size: tl.tensor, partials: tl.tensor, BLOCK: tl.constexpr) -> None:
    tl.store(partials + tl.program_id(0), partial_sum(x, size, BLOCK))


@triton.jit(do_not_specialize=["count"])
def sum_partials(partials: tl.tensor, count: tl.tensor, out: tl.tensor, SLOTS: tl.constexpr) -> None:
    slots = tl.arange(0, SLOTS)
    tl.store(out, tl.sum(tl.load(partials + slots, mask=slots < count, other=0.0)).to(tl.float32))


def custom_kernel(data: tuple[Tensor, Tensor]) -> Tensor:
    x, out = data
    programs = program_count(len(x))
    partials = torch.empty(programs, dtype=torch.float64, device=x.device)
    sum_shares[(programs,)](x.contiguous(), len(x), partials, BLOCK, num_warps=WARPS)
    sum_partials[(1,)](partials, programs, out, MAX_PROGRAMS)
    return out[0]
