"""CUDA: a radix sort that reads and writes the keys once for each byte that it needs"""

from pathlib import Path

import torch
from torch import Tensor

from kbench import load_kernel

NEEDS = "gpu"

SOURCE = Path(__file__).with_name("onesweep.cu")
BINS = 256
DIGITS = 4
IN_FLIGHT = 16
SURVEY = {"SURVEY_THREADS": 512, "COPIES": 4}
# A larger tile writes longer runs of each digit, and has fewer tiles to look back at.
LARGE = {"THREADS": 256, "ITEMS": 32, "BLOCKS": 4, "WINDOW": 4, "EARLY": 0, "MATCH": 0, "CROWD": 12, "BATCH": 4}
# A short input needs smaller tiles to reach every SM.
SMALL = {**LARGE, "ITEMS": 8, "WINDOW": 8}
LARGE_FROM = 1 << 20
# A status word needs one bit for its state.
WIDE_FROM = 1 << 31
# Lanes that take their turns out of order make for slow mending, so only these generations of card risk it.
RANKS_SINGLY = {9}


def custom_kernel(data: tuple[Tensor, Tensor]) -> Tensor:
    x, out = (each.contiguous() for each in data)
    size, card = len(x), torch.cuda.get_device_properties()
    shape = LARGE if size >= LARGE_FROM else SMALL
    defines = {**shape, **SURVEY, "WIDE": int(size >= WIDE_FROM)}
    if card.major not in RANKS_SINGLY:
        defines["CROWD"] = 0
    threads, tile = shape["THREADS"], shape["THREADS"] * shape["ITEMS"]
    tiles, index = -(-size // tile), torch.int64 if defines["WIDE"] else torch.int32
    # All scratch memory is this call's own, so nothing that another call did or left undone can reach it.
    survey = x.new_zeros(DIGITS * BINS + 2, dtype=index)
    status, spare = x.new_empty(2, tiles * BINS, dtype=index), torch.empty_like(x)

    counting = SURVEY["SURVEY_THREADS"]
    count_digits = load_kernel(SOURCE, "count_digits", defines)
    blocks = min(size // (IN_FLIGHT * counting) + 1, count_digits.resident_blocks(counting))
    count_digits.launch(blocks, counting, x, size, survey, status, tiles * BINS)

    # The size of the source's Tile.
    shared_bytes = 4 * (tile + threads // 32 * BINS) + index.itemsize * (BINS + 2 * BINS // 32)
    sweep = load_kernel(SOURCE, "sweep", defines)
    for number in range(DIGITS):
        sweep.launch(tiles, threads, x, size, survey, status, number, spare, out, shared_bytes=shared_bytes)
    return out
