import triton
import triton.language as tl

BLOCKS = 32


@triton.jit
def partial_sums(x, sums, size, TILE: tl.constexpr):
    total = tl.zeros([TILE], tl.float32)
    for start in range(tl.program_id(0) * TILE, size, tl.num_programs(0) * TILE):
        at = start + tl.arange(0, TILE)
        total += tl.load(x + at, mask=at < size, other=0)
    tl.store(sums + tl.program_id(0), tl.sum(total))


def custom_kernel(data):
    x, _ = data
    sums = x.new_empty(BLOCKS)
    partial_sums[(BLOCKS,)](x, sums, len(x), TILE=4096)
    return sums.sum()
