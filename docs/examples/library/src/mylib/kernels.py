import triton
import triton.language as tl


@triton.jit
def rms_norm_rows(x, weight, out, cols, eps, BLOCK: tl.constexpr):
    start, col = tl.program_id(0).to(tl.int64) * cols, tl.arange(0, BLOCK)
    row = tl.load(x + start + col, mask=col < cols, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / cols + eps)
    tl.store(out + start + col, row * scale * tl.load(weight + col, mask=col < cols), mask=col < cols)
