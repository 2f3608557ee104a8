"""FFT of overlapping tiles, which keeps the weights' spectrum small"""

import math

import torch
from torch import Tensor

from ._spectra import correlate, smooth_length, weight_spectrum

TILES = (8, 16, 32, 48, 64, 96, 128)


def choose_tile(size: int, taps: int, channels: int, batch: int) -> int:
    """Small tiles waste their overlap, and large ones swell the weights' spectrum."""

    def cost(tile: int) -> float:
        tiles = batch * math.ceil((size - taps + 1) / (tile - taps + 1)) ** 2
        # In passes over memory: the tiles' data makes about sixteen and the weights' three, and the product's
        # arithmetic takes as long as one more for every 16 channels.
        return tile**2 * (tiles * (16 + channels / 16) + 3 * channels)

    return min((tile for tile in (*TILES, smooth_length(size)) if tile >= taps), key=cost)


def custom_kernel(data: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    x, w, out = data
    (batch, channels, size, _), taps, side = x.shape, w.shape[-1], out.shape[-1]
    tile = choose_tile(size, taps, channels, batch)
    # The rest of a tile's outputs are spoilt by the wrap-around.
    kept = tile - taps + 1
    count = math.ceil(side / kept)
    margin = count * kept - side
    padded = torch.nn.functional.pad(x, (0, margin, 0, margin))
    tiles = padded.unfold(2, tile, kept).unfold(3, tile, kept).permute(0, 2, 3, 1, 4, 5)
    result = correlate(tiles, weight_spectrum(w, tile), tile)[..., :kept, :kept]
    whole = result.permute(0, 3, 1, 4, 2, 5).reshape(batch, -1, count * kept, count * kept)
    return out.copy_(whole[..., :side, :side])
