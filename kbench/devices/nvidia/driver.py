"""The few calls of the CUDA driver that torch does not offer."""

import ctypes
import functools
import re
from collections.abc import Callable
from typing import Any

# The most that the driver keeps.
_LOG_BYTES = 25_600


def has(function: str) -> bool:
    return hasattr(_library(), function)


def entry_point(function: str) -> Callable[..., int]:
    """For a caller that cannot spare the look-up at each call. It returns the status."""
    return _library()[function]


def call(function: str, *args: Any) -> None:
    if status := getattr(_library(), function)(*args):
        raise RuntimeError(error_text(function, status))


def error_text(function: str, status: int) -> str:
    name = ctypes.c_char_p()
    _library().cuGetErrorName(status, ctypes.byref(name))
    return f"{function}: {name.value.decode() if name.value else status}"


def ask(kind: Any, function: str, *args: Any) -> Any:
    """For a function whose first parameter receives a value of this ctypes type."""
    answer = kind()
    call(function, ctypes.byref(answer), *args)
    return answer


def error_log() -> list[str]:
    """What the driver has said of this process's failed calls, oldest first. Drivers before CUDA 12.9 do not tell."""
    text, size = ctypes.create_string_buffer(_LOG_BYTES + 1), ctypes.c_size_t(_LOG_BYTES)
    try:
        call("cuLogsDumpToMemory", None, text, ctypes.byref(size), 0)
    except (OSError, AttributeError, RuntimeError):
        return []
    # Each line starts with its time, its thread and its level in brackets.
    return [re.sub(r"^(\[.*?\])+", "", line).strip(". ") for line in text.value.decode(errors="replace").splitlines()]


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")
