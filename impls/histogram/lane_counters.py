"""CUDA: one launch, with a column of shared-memory counters for each lane"""

import functools
import itertools
import math
from pathlib import Path

import torch
from torch import Tensor

from kbench import load_kernel

NEEDS = "gpu"

SOURCE = Path(__file__).with_name("lane_counters.cu")
THREADS = 1024
# Kernels this short feel the extra instructions of 64-bit indices, so only inputs that need them get them.
NARROW_UNITS = 1 << 31

_calls = itertools.count()


@functools.cache
def _gate(stream: torch.cuda.Stream) -> Tensor:
    """Calls on different streams can overlap, so each stream has its own."""
    return torch.zeros(1, dtype=torch.int64, device=stream.device)


def _blocks(units: int) -> int:
    # Each block shortens the counting but adds 256 atomics on the same few lines, so the best number grows as a root.
    balanced = min(math.isqrt(units) // 6, units // THREADS) + 1
    # On a card of few SMs, a block's share of a huge input could overflow its 32-bit counters.
    return max(min(balanced, int(torch.cuda.get_device_properties().multi_processor_count)), units >> 26)


def custom_kernel(data: tuple[Tensor, Tensor]) -> Tensor:
    x, out = data[0].contiguous(), data[1]
    # 16-byte loads must be aligned, so the bytes before the first boundary and after the last are counted singly.
    head = min(len(x), -x.data_ptr() % 16)
    units, tail = divmod(len(x) - head, 16)
    gate, call = _gate(torch.cuda.current_stream()), next(_calls) % (1 << 32)
    defines = {"THREADS": str(THREADS), "INDEX": "unsigned" if units < NARROW_UNITS else "size_t"}
    kernel = load_kernel(SOURCE, "histogram", defines)
    kernel.launch(_blocks(units), THREADS, x.data_ptr() + head, units, head, tail, gate, call, out)
    return out
