import math

import torch
from torch import Tensor

ROUNDOFF = 2.0**-24


def generate(size: int, kernelsize: int, channels: int, batch: int, *, rng: torch.Generator) -> tuple[Tensor, ...]:
    side = size - kernelsize + 1
    x = torch.randn(batch, channels, size, size, generator=rng, device=rng.device)
    w = torch.randn(channels, channels, kernelsize, kernelsize, generator=rng, device=rng.device)
    return x, w, torch.empty(batch, channels, side, side, device=rng.device)


def reference(x: Tensor, w: Tensor) -> Tensor:
    # Every timed call is checked, and a direct float64 convolution takes 0.1 s on the large cases. Transforming
    # along rows alone leaves one matrix product per kernel row, and needs no spectrum of many gigabytes.
    batch, channels, size, _ = x.shape
    side = size - w.shape[2] + 1
    rows = torch.fft.rfft(x).permute(3, 2, 0, 1).contiguous()  # frequency, row, batch, channel
    total = rows.new_zeros(len(rows), side * batch, channels)
    for r in range(w.shape[2]):
        taps = torch.fft.rfft(w[:, :, r], n=size).conj_physical().permute(2, 1, 0)
        total.baddbmm_(rows[:, r : r + side].flatten(1, 2), taps)
    spectrum = total.view(-1, side, batch, channels).permute(2, 3, 1, 0)
    result: Tensor = torch.fft.irfft(spectrum, n=size)[..., :side]
    return result


def tolerance(x: Tensor, w: Tensor) -> Tensor:
    # An output sums n products and has an rms of sqrt(n) * rms(x) * rms(w). Adding them one by one in fp32, as
    # cuDNN does, leaves a worst error near 4.5 * sqrt(n) roundoffs of that rms; 12 covers the worst of billions
    # of outputs. Transforms (FFT, Winograd) add an error that does not shrink with n, for which 512 allows.
    # TF32 is off by 23,000 roundoffs or more at any n: five times the limit on the largest case.
    terms = w[0].numel()
    rms = (terms * x.square().mean() * w.square().mean()).sqrt()
    return (12 * math.sqrt(terms) + 512) * ROUNDOFF * rms


def work(size: int, kernelsize: int, channels: int, batch: int) -> dict[str, int]:
    outputs = batch * channels * (size - kernelsize + 1) ** 2
    terms = channels * kernelsize**2
    return {"bytes": 4 * (batch * channels * size**2 + channels * terms + outputs), "flops": 2 * outputs * terms}
