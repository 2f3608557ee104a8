"""Triton: many short programs, with one load of each input to a thread"""

import triton
import triton.language as tl
from torch import Tensor

NEEDS = "triton"

# Blocks from 512 to 8,192 elements lie within 0.2% of one another on large inputs, and the smallest is ahead.
BLOCK = 512
WARPS = 4


@triton.jit
def add(a: tl.tensor, b: tl.tensor, out: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr) -> None:
    # 64-bit offsets, for inputs past 2^31 elements.
    start = tl.program_id(0).to(tl.int64) * BLOCK
    offsets = start + tl.arange(0, BLOCK)
    # A mask that can end anywhere rules out wide accesses, so only the last program has one.
    if start + BLOCK <= size:
        tl.store(out + offsets, tl.load(a + offsets) + tl.load(b + offsets))
    else:
        inside = offsets < size
        tl.store(out + offsets, tl.load(a + offsets, mask=inside) + tl.load(b + offsets, mask=inside), mask=inside)


def custom_kernel(data: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    a, b, out = (each.contiguous() for each in data)
    add[(triton.cdiv(a.numel(), BLOCK),)](a, b, out, a.numel(), BLOCK, num_warps=WARPS)
    return out
