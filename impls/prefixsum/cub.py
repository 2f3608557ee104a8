"""CUB's DeviceScan::InclusiveSum"""

from ctypes import byref, c_int64, c_size_t, c_void_p
from pathlib import Path

import torch
from torch import Tensor

from kbench import load_library

NEEDS = "nvcc"

SOURCE = Path(__file__).with_name("cub.cu")


def custom_kernel(data: tuple[Tensor, Tensor]) -> Tensor:
    x, out = (each.contiguous() for each in data)
    needed, stream = c_size_t(), c_void_p(torch.cuda.current_stream().cuda_stream)
    arguments = (byref(needed), c_void_p(x.data_ptr()), c_int64(len(x)), c_void_p(out.data_ptr()), stream)
    scan = load_library(SOURCE).scan
    torch.cuda.check_error(scan(None, *arguments))
    scratch = x.new_empty(needed.value, dtype=torch.uint8)
    torch.cuda.check_error(scan(c_void_p(scratch.data_ptr()), *arguments))
    return out
