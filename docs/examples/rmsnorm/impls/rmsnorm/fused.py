"""One Triton program for each row."""

import torch
import triton
import triton.language as tl

NEEDS = "triton"


@triton.jit
def add_rmsnorm(x, residual, weight, y, new_residual, cols, eps, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    mask = col < cols
    at = tl.program_id(0).to(tl.int64) * cols + col
    h = tl.load(x + at, mask, 0.0).to(tl.float32) + tl.load(residual + at, mask, 0.0).to(tl.float32)
    tl.store(new_residual + at, h, mask)
    scale = tl.rsqrt(tl.sum(h * h) / cols + eps)
    tl.store(y + at, h * scale * tl.load(weight + col, mask, 0.0).to(tl.float32), mask)


def custom_kernel(data):
    x, residual, weight, eps = data
    rows, cols = x.shape
    y, new_residual = torch.empty_like(x), torch.empty_like(x)
    block = triton.next_power_of_2(cols)
    warps = min(max(block // 512, 1), 16)
    add_rmsnorm[(rows,)](x, residual, weight, y, new_residual, cols, eps, block, num_warps=warps)
    return y, new_residual
