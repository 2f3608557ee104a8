"""CUDA: four pixels to a thread, in 16-byte loads and stores"""

from pathlib import Path

from torch import Tensor

from kbench import load_kernel

NEEDS = "gpu"

SOURCE = Path(__file__).with_name("four_pixels.cu")
THREADS = 256


def custom_kernel(data: tuple[Tensor, Tensor]) -> Tensor:
    x, out = (each.contiguous() for each in data)
    pixels = out.numel()
    units = 0 if x.data_ptr() % 16 or out.data_ptr() % 16 else pixels // 4
    kernel = load_kernel(SOURCE, "grayscale", {"THREADS": THREADS})
    kernel.launch(-(-(pixels - 3 * units) // THREADS), THREADS, x, units, pixels, out)
    return out
