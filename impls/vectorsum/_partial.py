"""The first stage of a sum, in which each program reduces its share of the vector."""

import triton
import triton.language as tl

BLOCK = 4096
WARPS = 8
# Enough programs to keep every SM's loads in flight, and few enough for one program to add up their results.
MAX_PROGRAMS = 1024


def program_count(size: int) -> int:
    """No program gets more blocks than it must, so that none is left running alone at the end."""
    blocks = triton.cdiv(size, BLOCK)
    return int(triton.cdiv(blocks, triton.cdiv(blocks, MAX_PROGRAMS)))


@triton.jit
def partial_sum(x: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    # 64-bit offsets, for vectors past 2^31 elements.
    start = tl.program_id(0).to(tl.int64) * BLOCK
    lanes = tl.zeros([BLOCK], tl.float32)
    while start < size:
        offsets = start + tl.arange(0, BLOCK)
        lanes += tl.load(x + offsets, mask=offsets < size, other=0.0)
        start += tl.num_programs(0) * BLOCK
    # A lane adds few values, so fp32 loses little there. Across lanes and programs float64 costs next to nothing.
    return tl.sum(lanes.to(tl.float64))
