"""CUB's block histogram in one cooperative launch"""

import functools
from pathlib import Path

from torch import Tensor

from kbench.cuda.launch import Kernel, load_kernel

NEEDS = "gpu"

THREADS = 1024
BYTES_PER_LOAD = 16


@functools.cache
def _kernel() -> tuple[Kernel, int]:
    kernel = load_kernel(Path(__file__).with_name("cub_cooperative.cu"), "histogram")
    return kernel, kernel.resident_blocks(THREADS)


def custom_kernel(data: tuple[Tensor, Tensor]) -> Tensor:
    x, out = data
    kernel, resident = _kernel()
    blocks = min(resident, len(x) // (THREADS * BYTES_PER_LOAD) + 1)
    kernel.launch_cooperative(blocks, THREADS, x.contiguous(), len(x), out)
    return out
