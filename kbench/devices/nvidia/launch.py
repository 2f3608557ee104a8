"""Load CUDA C++ for the current device, and launch it on torch's current stream."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from kbench.devices.nvidia import driver
from kbench.devices.nvidia.build import build_cubin, build_library, parameter_widths, target
from kbench.devices.nvidia.gpu import require_nvidia
from kbench.devices.nvidia.packing import Argument, LaunchBuffer, Shape, unsigned

_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
_INVALID_CONTEXT = 201


class Kernel:
    """A loaded kernel. `load_kernel` makes one."""

    def __init__(self, name: str, function: ctypes.c_void_p, widths: list[int]) -> None:
        self._name, self._function, self._widths = name, function, widths
        self._shared_limit = 0
        self._idle: list[LaunchBuffer] = []
        # Of the driver's launch functions this has the fewest parameters for ctypes to convert.
        self._launch = driver.entry_point("cuLaunchKernelEx")

    def resident_blocks(self, threads: int, shared_bytes: int = 0) -> int:
        """How many blocks the whole GPU runs at once, which is the most that a cooperative launch takes."""
        self._allow(shared_bytes)
        shape = (self._function, int(threads), ctypes.c_size_t(shared_bytes))
        per_sm = driver.ask(ctypes.c_int, "cuOccupancyMaxActiveBlocksPerMultiprocessor", *shape).value
        return int(per_sm * torch.cuda.get_device_properties(torch.cuda.current_device()).multi_processor_count)

    def launch(
        self, grid: Shape, block: Shape, *args: Argument, shared_bytes: int = 0, cooperative: bool = False
    ) -> None:
        # Another thread can run before the driver has read the buffer, so each launch under way has one of its own.
        try:
            buffer = self._idle.pop()
        except IndexError:
            buffer = LaunchBuffer(self._name, self._widths)
        # torch.cuda.current_stream() builds a Stream, which takes longer than the rest of a launch.
        stream = torch._C._cuda_getCurrentRawStream(torch._C._cuda_getDevice())
        buffer.fill(grid, block, shared_bytes, stream, cooperative, args)
        if shared_bytes:
            self._allow(shared_bytes)
        status = self._launch(buffer.config, self._function, buffer.parameters, None)
        if status == _INVALID_CONTEXT:
            # A thread, such as autograd's, gets torch's context only with its first call of the runtime.
            torch.cuda.current_stream().query()
            status = self._launch(buffer.config, self._function, buffer.parameters, None)
        self._idle.append(buffer)
        if status:
            error = driver.error_text("cuLaunchCooperativeKernel" if cooperative else "cuLaunchKernel", status)
            raise RuntimeError(f"{self._name}<<<{grid}, {block}, {shared_bytes}>>>: {error}")

    def _allow(self, shared_bytes: int) -> None:
        # A block gets more than 48 KiB only if the kernel has asked for it beforehand.
        if shared_bytes > self._shared_limit:
            driver.call("cuFuncSetAttribute", self._function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, unsigned(shared_bytes))
            self._shared_limit = shared_bytes


def load_kernel(source: str | os.PathLike[str], name: str, defines: Mapping[str, int | str] | None = None) -> Kernel:
    """The extern "C" kernel of this name, built by NVRTC. Asking again in one process costs a dictionary look-up."""
    options = tuple(f"-D{macro}={value}" for macro, value in (defines or {}).items())
    return _kernel(os.fspath(source), options, _current_device(), name)


def load_library(source: str | os.PathLike[str]) -> ctypes.CDLL:
    """A file with host code as well, such as calls of CUB's device-wide algorithms, built by nvcc."""
    return _library(os.fspath(source), _current_device())


def _current_device() -> int:
    if not torch.version.cuda:
        require_nvidia()
        raise RuntimeError(f"a CUDA kernel requires CUDA, and torch {torch.__version__} is a CPU build")
    return torch.cuda.current_device()


@functools.cache
def _kernel(source: str, options: tuple[str, ...], device: int, name: str) -> Kernel:
    module = _module(source, options, device)
    try:
        function = driver.ask(ctypes.c_void_p, "cuModuleGetFunction", module, name.encode())
    except RuntimeError as error:
        raise RuntimeError(f'{Path(source).name} has no extern "C" kernel named {name} ({error})') from None
    # Drivers before 12.4 cannot tell the widths, which then cost a second build.
    if driver.has("cuFuncGetParamInfo"):
        return Kernel(name, function, _widths_from_driver(function))
    return Kernel(name, function, parameter_widths(Path(source), _arch(device), options, name))


@functools.cache
def _module(source: str, options: tuple[str, ...], device: int) -> Any:
    cubin = build_cubin(Path(source), _arch(device), options)
    torch.cuda.synchronize()  # torch creates its context on first use, and the driver needs it to exist.
    return driver.ask(ctypes.c_void_p, "cuModuleLoadData", cubin)


@functools.cache
def _library(source: str, device: int) -> ctypes.CDLL:
    with build_library(Path(source), _arch(device)) as path:
        return ctypes.CDLL(str(path))


def _arch(device: int) -> str:
    return target(*torch.cuda.get_device_capability(device))


def _widths_from_driver(function: ctypes.c_void_p) -> list[int]:
    widths: list[int] = []
    offset, width = ctypes.pointer(ctypes.c_size_t()), ctypes.pointer(ctypes.c_size_t())
    # Only the refusal of an index tells how many there are.
    with contextlib.suppress(RuntimeError):
        while True:
            driver.call("cuFuncGetParamInfo", function, ctypes.c_size_t(len(widths)), offset, width)
            widths.append(width[0])
    return widths
