"""CUB's DeviceHistogram::HistogramEven"""

from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

import torch
from torch import Tensor

from kbench import load_library

NEEDS = "nvcc"

SOURCE = Path(__file__).with_name("cub.cu")
# Shared memory has no native 64-bit add, so CUB counts in 32 bits here, on pieces that cannot overflow them.
PIECE = 1 << 30


def _count(x: Tensor, bins: int) -> Tensor:
    counts = x.new_empty(bins, dtype=torch.int32)
    needed, stream = c_size_t(), c_void_p(torch.cuda.current_stream().cuda_stream)
    arguments = (byref(needed), c_void_p(x.data_ptr()), len(x), c_void_p(counts.data_ptr()), stream)
    histogram = load_library(SOURCE).histogram
    torch.cuda.check_error(histogram(None, *arguments))
    scratch = x.new_empty(needed.value)
    torch.cuda.check_error(histogram(c_void_p(scratch.data_ptr()), *arguments))
    return counts


def custom_kernel(data: tuple[Tensor, Tensor]) -> Tensor:
    x, out = data
    first, *rest = x.contiguous().split(PIECE)
    out.copy_(_count(first, len(out)))
    for piece in rest:
        out += _count(piece, len(out))
    return out
