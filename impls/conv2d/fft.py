"""FFT of the whole image"""

from torch import Tensor

from ._spectra import correlate, smooth_length, weight_spectrum


def custom_kernel(data: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    x, w, out = data
    # The wrap-around reaches only outputs that are cropped, so the image needs no padding for the kernel.
    length, side = smooth_length(x.shape[-1]), out.shape[-1]
    return out.copy_(correlate(x, weight_spectrum(w, length), length)[..., :side, :side])
