"""Load a kernel from a .cu file, and launch it on torch's current stream."""

import ctypes
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from cuda.bindings import driver

from kbench.cuda.build import build_cubin


@dataclass(frozen=True)
class Kernel:
    function: Any

    def resident_blocks(self, threads: int) -> int:
        """How many blocks the whole card runs at once, which is the most that a cooperative launch takes."""
        (per_sm,) = _call(driver.cuOccupancyMaxActiveBlocksPerMultiprocessor, self.function, threads, 0)
        return int(per_sm * torch.cuda.get_device_properties(torch.cuda.current_device()).multi_processor_count)

    def launch_cooperative(self, blocks: int, threads: int, *args: torch.Tensor | int) -> None:
        """Tensors are passed as pointers, and integers as 64 bits."""
        values = [ctypes.c_int64(arg.data_ptr() if isinstance(arg, torch.Tensor) else arg) for arg in args]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        stream = torch.cuda.current_stream().cuda_stream
        shape = (blocks, 1, 1, threads, 1, 1)
        _call(driver.cuLaunchCooperativeKernel, self.function, *shape, 0, stream, ctypes.addressof(pointers))


def load_kernel(source: Path, name: str) -> Kernel:
    """`name` is an extern "C" kernel. It is built for the current device, and loaded into its context."""
    major, minor = torch.cuda.get_device_capability()
    torch.cuda.synchronize()  # torch creates its context on first use, and the driver needs it to exist.
    (module,) = _call(driver.cuModuleLoadData, build_cubin(source, f"sm_{major}{minor}"))
    (function,) = _call(driver.cuModuleGetFunction, module, name.encode())
    return Kernel(function)


def _call(function: Any, *args: Any) -> list[Any]:
    status, *values = function(*args)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"{function.__name__}: {status.name}")
    return list(values)
