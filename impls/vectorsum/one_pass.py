"""Triton: one launch, in which the last program to finish adds the partial sums"""

import functools

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._partial import BLOCK, MAX_PROGRAMS, WARPS, partial_sum, program_count

NEEDS = "triton"


@triton.jit
def sum_with_ticket(
    x: tl.tensor,
    size: tl.tensor,
    partials: tl.tensor,
    tickets: tl.tensor,
    out: tl.tensor,
    BLOCK: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    tl.store(partials + tl.program_id(0), partial_sum(x, size, BLOCK))
    # The release publishes this program's sum, and the acquire shows the last program everyone else's.
    if tl.atomic_add(tickets, 1, sem="acq_rel") == tl.num_programs(0) - 1:
        slots = tl.arange(0, SLOTS)
        # Other SMs wrote these, so they are read from L2. Adding them by slot gives the same bits on every call.
        sums = tl.load(partials + slots, mask=slots < tl.num_programs(0), other=0.0, cache_modifier=".cg")
        tl.store(out, tl.sum(sums).to(tl.float32))
        # Resetting the counter here spares the next call a memset, which would be a second launch.
        tl.store(tickets, 0)


@functools.cache
def _scratch(device: torch.device, stream: object) -> tuple[Tensor, Tensor]:
    """Calls on different streams can overlap, so each stream has its own."""
    partials = torch.empty(MAX_PROGRAMS, dtype=torch.float64, device=device)
    return partials, torch.zeros(1, dtype=torch.int32, device=device)


def custom_kernel(data: tuple[Tensor, Tensor]) -> Tensor:
    x, out = data
    partials, tickets = _scratch(x.device, torch.cuda.current_stream() if x.is_cuda else None)
    grid = (program_count(len(x)),)
    sum_with_ticket[grid](x.contiguous(), len(x), partials, tickets, out, BLOCK, MAX_PROGRAMS, num_warps=WARPS)
    return out[0]
