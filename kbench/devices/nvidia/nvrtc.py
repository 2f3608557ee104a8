"""NVRTC and its headers. Those of torch's own CUDA version come first, since that version suits the driver."""

import ctypes
import functools
import os
import sys
from pathlib import Path
from typing import Any, Literal

import torch

from kbench.devices.nvidia.tools import toolkit_folders


class BuildError(RuntimeError):
    pass


def version() -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _call("nvrtcVersion", ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def compiled(text: bytes, name: str, flags: list[str], product: Literal["CUBIN", "PTX"]) -> bytes:
    program, options = ctypes.c_void_p(), (ctypes.c_char_p * len(flags))(*map(os.fsencode, flags))
    _call("nvrtcCreateProgram", ctypes.byref(program), text, os.fsencode(name), 0, None, None)
    try:
        if _library().nvrtcCompileProgram(program, len(flags), options):
            log = _fetch(program, "ProgramLog").rstrip(bytes(1)).decode(errors="replace")
            raise BuildError(f"NVRTC could not compile {name}\n{log}")
        return _fetch(program, product)
    finally:
        _library().nvrtcDestroyProgram(ctypes.byref(program))


def include_folders() -> list[Path]:
    """CCCL's headers (CUB, libcu++), the runtime's, and the compiler's, which mma.h needs."""
    roots = [root / "include" for root in _roots()]
    own = f"#define CUDART_VERSION {version()[0]}".encode()
    runtimes = [root for root in roots if (root / "cooperative_groups.h").is_file()]
    runtimes.sort(key=lambda root: own not in b" ".join((root / "cuda_runtime_api.h").read_bytes().split()))
    cccl = [folder for root in roots for folder in (root / "cccl", root) if (folder / "cub").is_dir()]
    compiler = [root for root in roots if (root / "crt/mma.h").is_file()]
    return list(dict.fromkeys([*cccl[:1], *runtimes[:1], *compiler[:1]]))


def _roots() -> list[Path]:
    """NVIDIA's wheels, toolkits, and conda's place for one."""
    wheels = [folder for entry in sys.path if entry for folder in sorted(Path(entry).glob("nvidia/*"))]
    return [*wheels, *toolkit_folders(), *Path(sys.prefix).glob("targets/*")]


@functools.cache
def _library() -> ctypes.CDLL:
    major = torch.version.cuda.partition(".")[0] if torch.version.cuda else "??"
    found = next((path for root in _roots() for path in root.glob(f"lib*/libnvrtc.so.{major}")), None)
    try:
        # NVRTC opens this by its bare name, which only finds a library that is loaded or on the loader's path.
        for builtins in found.parent.glob("libnvrtc-builtins.so.*") if found else ():
            ctypes.CDLL(str(builtins))
        return ctypes.CDLL(str(found or f"libnvrtc.so.{major}"))
    except OSError as error:
        raise BuildError(f"cannot load NVRTC, which comes with torch's CUDA builds: {error}") from None


def _fetch(program: ctypes.c_void_p, part: str) -> bytes:
    size = ctypes.c_size_t()
    _call(f"nvrtcGet{part}Size", program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    _call(f"nvrtcGet{part}", program, buffer)
    return buffer.raw


def _call(function: str, *args: Any) -> None:
    if status := getattr(_library(), function)(*args):
        raise BuildError(f"{function} failed with NVRTC's error {status}")
