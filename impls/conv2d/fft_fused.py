"""CUDA: tiled FFT in three launches, with the transforms in registers and the products on tensor cores"""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kbench import load_kernel

NEEDS = "sm_80+"

TRANSFORMS = Path(__file__).with_name("_tile_transforms.cu")
PRODUCT = Path(__file__).with_name("_spectral_product.cu")

# A thread holds one complex line of a tile, and 64 of those values take half of the registers that it may have.
TILES = (8, 16, 24, 32, 40, 48, 56, 64)
# The kernels' units: channels that lie side by side in the spectra, and the most that a block of the product takes.
GROUP = 8
BLOCK_FILTERS = 64
BLOCK_TILES = 64
# The tiles go through in rounds whose spectra take about this much memory.
ROUND_BYTES = 512 << 20


class Plan(NamedTuple):
    tile: int
    span: int  # the width of the pieces that a filter is cut into, which is all of it unless it is very wide
    across: int  # tiles in each direction of an image
    groups: int  # of input channels, where each piece of a filter counts as a channel


def _cdiv(count: int, unit: int) -> int:
    return -(-count // unit)


@functools.lru_cache(maxsize=64)
def choose_plan(size: int, taps: int, channels: int, batch: int) -> Plan:
    """Small tiles waste their overlap, and large ones swell the filters' spectra."""

    def plan(tile: int, widest: int) -> Plan:
        pieces = _cdiv(taps, widest)
        span = _cdiv(taps, pieces)
        return Plan(tile, span, _cdiv(size - taps + 1, tile - span + 1), _cdiv(pieces**2 * channels, GROUP))

    def cost(each: Plan) -> float:
        tiles, inputs = batch * each.across**2, each.groups * GROUP
        # In values moved. Each spectrum is written once and read once. On an H100, a tile's channel costs about four
        # more in each block of filters that it meets.
        spectra = (tiles + channels) * inputs + tiles * _cdiv(channels, GROUP) * GROUP
        products = 4 * tiles * inputs * _cdiv(channels, BLOCK_FILTERS)
        # Past 48, an SM holds one block of the transforms, so nothing loads while that block computes.
        return each.tile**2 * (2 * spectra + products) * (1.15 if each.tile > 48 else 1)

    return min((plan(tile, tile * quarters // 4) for tile in TILES for quarters in (4, 3, 2)), key=cost)


def _transform(name: str, tile: int, windows: int, *args: Tensor | int) -> None:
    line_bytes = 16 * (tile // 2 + 1)
    card: Any = torch.cuda.get_device_properties()
    # A whole group to a block makes each access to the spectra 64 bytes. Half a group still fills a sector.
    images = GROUP if GROUP * tile // 2 * line_bytes <= card.shared_memory_per_block_optin else GROUP // 2
    kernel, threads = load_kernel(TRANSFORMS, name, {"TILE": tile, "IMAGES": images}), images * tile // 2
    kernel.launch(windows // images, threads, *args, shared_bytes=threads * line_bytes)


def _multiply(spectra: Tensor, products: Tensor, frequencies: int, groups: int, filters: int, tiles: int) -> None:
    tile_blocks = _cdiv(tiles, BLOCK_TILES)
    # The tiles are shared out evenly, in the MMA's steps of 8.
    defines = {"STEPS": _cdiv(tiles, 8 * tile_blocks), "WGMMA": int(torch.cuda.get_device_properties().major == 9)}
    blocks = frequencies * _cdiv(filters, BLOCK_FILTERS) * tile_blocks
    load_kernel(PRODUCT, "multiply", defines).launch(
        blocks, 128, spectra, products, frequencies, groups, filters, tiles
    )


def custom_kernel(data: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    x, w, out = (tensor.contiguous() for tensor in data)
    (batch, channels, size, _), taps, side = x.shape, w.shape[-1], out.shape[-1]
    tile, span, across, groups = choose_plan(size, taps, channels, batch)
    inputs, outputs = GROUP * groups, GROUP * _cdiv(channels, GROUP)
    frequencies, all_tiles = tile**2 // 2 + 2, batch * across**2
    # Each round transforms the filters again, so it may always take as many tiles as there are filters.
    rounds = _cdiv(all_tiles, max(channels, ROUND_BYTES // (8 * frequencies * (inputs + outputs))))
    per_round = _cdiv(all_tiles, rounds)
    spectra = x.new_empty(frequencies * inputs * (channels + per_round), dtype=torch.complex64)
    products = x.new_empty(frequencies * outputs * per_round, dtype=torch.complex64)

    for first in range(0, all_tiles, per_round):
        tiles = min(per_round, all_tiles - first)
        which = (across, first, tiles)
        _transform("forward", tile, inputs * (channels + tiles), x, w, spectra, size, taps, channels, span, *which)
        _multiply(spectra, products, frequencies, groups, channels, tiles)
        _transform("inverse", tile, outputs * tiles, products, out, side, channels, tile - span + 1, *which)
    return out
