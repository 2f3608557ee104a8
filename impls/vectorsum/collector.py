"""CUDA: one launch, in which an extra block polls for the other blocks' sums"""

import functools
import itertools
from pathlib import Path

import torch
from torch import Tensor

from kbench import load_kernel

NEEDS = "gpu"

SOURCE = Path(__file__).with_name("collector.cu")
THREADS = 512
# An SM has room for four, so the collector is running, and has found its slots, long before the first sum is ready.
BLOCKS_PER_SM = 3
# Kernels this short feel the extra instructions of 64-bit indices, so only vectors that need them get them.
NARROW_UNITS = 1 << 31

_calls = itertools.count()


@functools.cache
def _slots(stream: torch.cuda.Stream) -> Tensor:
    """One for each worker. Calls on different streams can overlap, so each stream has its own."""
    workers = BLOCKS_PER_SM * torch.cuda.get_device_properties().multi_processor_count
    return torch.zeros(min(workers, THREADS), dtype=torch.int64, device=stream.device)


def custom_kernel(data: tuple[Tensor, Tensor]) -> Tensor:
    x, out = data[0].contiguous(), data[1]
    # 16-byte loads must be aligned, so the values before the first boundary and after the last are loaded singly.
    head = min(len(x), -x.data_ptr() % 16 // 4)
    units, tail = divmod(len(x) - head, 4)
    slots, call = _slots(torch.cuda.current_stream()), next(_calls) % 0xFFFFFFFF + 1
    workers = min(len(slots), units // THREADS + 1)
    kernel = load_kernel(SOURCE, "sum", {"THREADS": THREADS, "INDEX": "unsigned" if units < NARROW_UNITS else "size_t"})
    kernel.launch(workers + 1, THREADS, x.data_ptr() + 4 * head, units, head, tail, slots, call, out)
    return out[0]
