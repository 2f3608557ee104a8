"""Each launched kernel's local memory, which is where spills go.

A trace does not have it. The driver does, given the kernel's handle, and CUPTI's callbacks show the handle of every
launch, whoever makes it. CUPTI takes one subscriber, so this works only in a process that torch has not profiled.
"""

import contextlib
import ctypes
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from kbench.devices.nvidia import driver

_DRIVER_DOMAIN = 1
_ON_ENTRY = 0
_LOCAL_SIZE_BYTES = 3
# Where the handle stands among each function's parameters.
_LAUNCHES = {b"cuLaunchKernel": 0, b"cuLaunchCooperativeKernel": 0, b"cuLaunchKernelEx": 1}


class _CallbackData(ctypes.Structure):
    _fields_ = (("site", ctypes.c_int), ("function", ctypes.c_char_p), ("params", ctypes.POINTER(ctypes.c_void_p)))


_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_uint32, ctypes.POINTER(_CallbackData))


@contextlib.contextmanager
def watching_launches(local_bytes: dict[str, int]) -> Iterator[None]:
    """Fills `local_bytes` by the kernels' full names. It stays empty where CUPTI cannot be had."""
    handles: set[int] = set()

    @_Callback
    def note(_: Any, __: int, ___: int, pointer: Any) -> None:
        data = pointer.contents
        position = _LAUNCHES.get((data.function or b"").removesuffix(b"_ptsz"))
        if data.site == _ON_ENTRY and position is not None:
            handles.add(data.params[position])

    loaded = re.search(r"/.*/libcupti[^/\n]*\.so[.\d]*$", Path("/proc/self/maps").read_text(errors="replace"), re.M)
    cupti, subscriber = ctypes.CDLL(loaded[0]) if loaded else None, ctypes.c_void_p()
    if cupti is None or cupti.cuptiSubscribe(ctypes.byref(subscriber), note, None):
        yield
        return
    try:
        cupti.cuptiEnableDomain(1, subscriber, _DRIVER_DOMAIN)
        yield
    finally:
        cupti.cuptiUnsubscribe(subscriber)
    local_bytes.update(filter(None, map(_ask_driver, handles)))


def _ask_driver(handle: int) -> tuple[str, int] | None:
    pointer = ctypes.c_void_p(handle)
    # The runtime launches a CUkernel, and others a CUfunction. Each kind of query refuses the other kind of handle.
    for kind, device in (("Func", ()), ("Kernel", (0,))):
        # A driver before 12.3 cannot name either.
        with contextlib.suppress(RuntimeError, AttributeError):
            size = driver.ask(ctypes.c_int, f"cu{kind}GetAttribute", _LOCAL_SIZE_BYTES, pointer, *device).value
            name = driver.ask(ctypes.c_char_p, f"cu{kind}GetName", pointer).value.decode(errors="replace")
            return torch._C._demangle(name) if name.startswith("_Z") else name, size
    return None
