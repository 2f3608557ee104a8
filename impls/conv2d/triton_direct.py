"""Triton: direct convolution as an implicit matrix product, autotuned"""

import triton
import triton.language as tl
from torch import Tensor

NEEDS = "triton"

CONFIGS = [
    triton.Config({"PIXELS": pixels, "FILTERS": filters, "TERMS": 16}, num_warps=warps)
    for pixels, filters, warps in [(64, 64, 4), (128, 64, 4), (128, 64, 8), (128, 128, 8)]
]
# Below this many multiply-adds the launch is all that counts, and tuning would take longer than it could save.
TUNE_ABOVE = 1 << 28


# Sizes are not specialised on, so one build of each configuration serves every shape.
@triton.jit(do_not_specialize=["size", "taps", "channels", "batch"])
def convolve(
    x: tl.tensor,
    w: tl.tensor,
    out: tl.tensor,
    size: tl.tensor,
    taps: tl.tensor,
    channels: tl.tensor,
    batch: tl.tensor,
    PIXELS: tl.constexpr,
    FILTERS: tl.constexpr,
    TERMS: tl.constexpr,
) -> None:
    side = size - taps + 1
    terms = channels * taps * taps
    blocks_per_image = tl.cdiv(side * side, PIXELS)
    image = (tl.program_id(0) // blocks_per_image).to(tl.int64)
    pixel = tl.program_id(0) % blocks_per_image * PIXELS + tl.arange(0, PIXELS)
    filter_ = (tl.program_id(1) * FILTERS + tl.arange(0, FILTERS)).to(tl.int64)
    # Pixels and filters past the edge repeat valid ones, which takes two masks out of the loop.
    corner = pixel % (side * side)
    windows = x + image * channels * size * size + corner // side * size + corner % side
    weights = w + filter_ % channels * terms

    total = tl.zeros([FILTERS, PIXELS], tl.float32)
    first = 0
    while first < terms:
        term = first + tl.arange(0, TERMS)
        row = term // taps
        offset = ((row // taps).to(tl.int64) * size + row % taps) * size + term % taps
        patch = tl.load(windows[None, :] + offset[:, None], mask=(term < terms)[:, None], other=0.0)
        taken = tl.load(weights[:, None] + term[None, :], mask=(term < terms)[None, :], other=0.0)
        # Triton's default for fp32 operands is TF32.
        total = tl.dot(taken, patch, total, input_precision="ieee")
        first += TERMS

    targets = out + (image * channels + filter_[:, None]) * side * side + pixel[None, :]
    tl.store(targets, total, mask=(filter_ < channels)[:, None] & (pixel < side * side)[None, :])


tuned = triton.autotune(CONFIGS, key=["size", "taps", "channels", "batch"], cache_results=True)(convolve)


def custom_kernel(data: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    x, w, out = data
    (batch, channels, size, _), taps, side = x.shape, w.shape[-1], out.shape[-1]

    def grid(config: dict[str, int]) -> tuple[int, int]:
        return batch * triton.cdiv(side * side, config["PIXELS"]), triton.cdiv(channels, config["FILTERS"])

    arguments = (x.contiguous(), w.contiguous(), out, size, taps, channels, batch)
    if x.is_cuda and out.numel() * channels * taps**2 > TUNE_ABOVE:
        tuned[grid](*arguments)
    else:
        convolve[grid](*arguments, **CONFIGS[0].kwargs)
    return out
