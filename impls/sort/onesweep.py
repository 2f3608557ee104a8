"""CUDA: a radix sort that reads and writes the keys once for each byte that it needs"""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kbench import load_kernel

NEEDS = "gpu"

SOURCE = Path(__file__).with_name("onesweep.cu")
BINS = 256
DIGITS = 4
# The threads of a block that counts digits, and the keys that it takes at a time.
SURVEY_THREADS = 512
SURVEY_STEP = 16 * SURVEY_THREADS
# A status word needs one bit for its state.
WIDE_FROM = 1 << 31


class Tile(NamedTuple):
    threads: int
    items: int
    # How many earlier tiles one trip to L2 looks back at.
    window: int

    def shared_bytes(self, index: torch.dtype) -> int:
        """The size of the source's Tile."""
        return 4 * self.threads * (self.items + BINS // 32) + index.itemsize * (BINS + 2 * BINS // 32)


# By the size from which each is used. A larger tile writes longer runs of each digit and has fewer tiles to look back
# at, but a short input needs small ones to reach every SM.
TILES = {1 << 25: Tile(512, 32, 4), 1 << 21: Tile(256, 32, 4), 0: Tile(256, 16, 8)}


def custom_kernel(data: tuple[Tensor, Tensor]) -> Tensor:
    x, out = (each.contiguous() for each in data)
    card: Any = torch.cuda.get_device_properties()  # torch's stubs lack the limit on shared memory.
    size, wide, room = len(x), len(x) >= WIDE_FROM, card.shared_memory_per_block_optin
    index = torch.int64 if wide else torch.int32
    tile = next(each for least, each in TILES.items() if size >= least and each.shared_bytes(index) <= room)
    defines = {"THREADS": tile.threads, "ITEMS": tile.items, "WINDOW": tile.window, "WIDE": int(wide)}
    tiles = -(-size // (tile.threads * tile.items))
    # All scratch memory is this call's own, so nothing that another call did or left undone can reach it.
    survey = x.new_zeros(DIGITS * BINS + 2, dtype=index)
    status, spare = x.new_empty(2, tiles * BINS, dtype=index), torch.empty_like(x)

    count_digits = load_kernel(SOURCE, "count_digits", defines)
    blocks = min(size // SURVEY_STEP + 1, count_digits.resident_blocks(SURVEY_THREADS))
    count_digits.launch(blocks, SURVEY_THREADS, x, size, survey, status, tiles * BINS)

    # Only the card knows whether three passes do. If so the fourth returns at once, which spares the host a wait.
    sweep, shared_bytes = load_kernel(SOURCE, "sweep", defines), tile.shared_bytes(index)
    for number in range(DIGITS):
        sweep.launch(tiles, tile.threads, x, size, survey, status, number, spare, out, shared_bytes=shared_bytes)
    return out
