"""Tell the exceptions that come from the device from those that come from the code."""

import os
import re

import torch

_OUT_OF_MEMORY = re.compile(
    r"CUDA(?: error)?:? out of memory|can't allocate memory|Cannot allocate memory|bad_alloc|_ALLOC_FAILED"
    r"|ERROR_OUT_OF_MEMORY|Storage size calculation overflowed|integer multiplication overflow"
)
# After one of these the CUDA context is lost, and every later call raises it again.
_DEVICE_FAULT = re.compile(
    r"illegal memory access|illegal instruction|misaligned address|device-side assert|unspecified launch failure"
    r"|hardware stack error|invalid program counter|CUDA_ERROR_(?:ILLEGAL_|MISALIGNED_ADDRESS|LAUNCH_FAILED|ASSERT)"
)
_NO_GPU = re.compile(
    r"not compiled with CUDA|Found no NVIDIA driver|No CUDA GPUs are available|0 active drivers"
    r"|driver on your system is too old|no CUDA-capable device|instantiate dummy base class|requires CUDA"
    r"|without ATen_cuda library"
)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def is_device_fault(error: BaseException) -> bool:
    return bool(_DEVICE_FAULT.search(str(error)))


def is_machine_error(error: BaseException) -> bool:
    """Not the fault of the code that happened to meet it."""
    return is_out_of_memory(error) or is_device_fault(error) or lacks_gpu(error)


def lacks_gpu(error: BaseException) -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") == "" and bool(_NO_GPU.search(str(error)))
