"""Cross-correlation as one matrix product over the channels at each frequency.

Spectra are laid out as [frequency, row of the product, channel], so that the products need no copy.
"""

import functools
import math

import torch
from torch import Tensor


def smooth_length(size: int) -> int:
    """The next length with no prime factor above 7. cuFFT is several times slower on any other."""
    return next(n for n in range(size, 2 * size + 1) if pow(210, n.bit_length(), n) == 0)


def weight_spectrum(w: Tensor, length: int) -> Tensor:
    """[frequency, in, out], conjugated, since this is a correlation.

    An FFT would first pad each small kernel to length x length, and its result would still have to be transposed.
    Two products with a table of roots read only the real taps, and write the spectrum once, in its final layout.
    """
    outputs, inputs, taps, _ = w.shape
    roots = _roots(length, taps, w.device)
    by_tap = w.permute(2, 3, 1, 0).reshape(taps, taps, -1).to(roots.dtype)
    across = roots[: length // 2 + 1] @ by_tap
    return (roots @ across.view(taps, -1)).view(-1, inputs, outputs)


def correlate(images: Tensor, weights: Tensor, length: int) -> Tensor:
    """The circular correlation of [..., in, rows, columns] images, as [..., out, length, length]."""
    spectrum = torch.fft.rfft2(images, s=(length, length))
    by_frequency = spectrum.flatten(0, -4).flatten(2).permute(2, 0, 1).contiguous()
    product = torch.bmm(by_frequency, weights).permute(1, 2, 0)
    shape = (*images.shape[:-3], -1, *spectrum.shape[-2:])
    # The weights carry the 1/length^2, which saves a pass over the result.
    result: Tensor = torch.fft.irfft2(product.reshape(shape), s=(length, length), norm="forward")
    return result


@functools.lru_cache(maxsize=32)
def _roots(length: int, taps: int, device: torch.device) -> Tensor:
    turns = torch.outer(torch.arange(length), torch.arange(taps)).remainder(length).double() / length
    return (torch.exp(2j * math.pi * turns) / length).to(device, torch.complex64)
