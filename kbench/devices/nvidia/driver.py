"""The few calls of the CUDA driver that torch does not offer."""

import ctypes
import functools
from typing import Any


def has(function: str) -> bool:
    return hasattr(_library(), function)


def call(function: str, *args: Any) -> None:
    if status := getattr(_library(), function)(*args):
        name = ctypes.c_char_p()
        _library().cuGetErrorName(status, ctypes.byref(name))
        raise RuntimeError(f"{function}: {name.value.decode() if name.value else status}")


def ask(kind: Any, function: str, *args: Any) -> Any:
    """For a function whose first parameter receives a value of this ctypes type."""
    answer = kind()
    call(function, ctypes.byref(answer), *args)
    return answer


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")
