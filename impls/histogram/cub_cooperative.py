"""CUB's block histogram in one cooperative launch"""

from pathlib import Path

from torch import Tensor

from kbench import load_kernel

NEEDS = "gpu"

SOURCE = Path(__file__).with_name("cub_cooperative.cu")
THREADS = 1024
BYTES_PER_LOAD = 16


def custom_kernel(data: tuple[Tensor, Tensor]) -> Tensor:
    x, out = data
    kernel = load_kernel(SOURCE, "histogram")
    blocks = min(kernel.resident_blocks(THREADS), len(x) // (THREADS * BYTES_PER_LOAD) + 1)
    kernel.launch(blocks, THREADS, x.contiguous(), len(x), out, cooperative=True)
    return out
