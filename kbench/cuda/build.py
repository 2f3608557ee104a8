"""Compile CUDA C++ with NVRTC, which comes with torch and needs no toolkit, and keep the result on disk."""

import contextlib
import hashlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from kbench.machine.cache import cache_folder
from kbench.machine.tools import toolkit_folders
from kbench.records.atomic import write_atomically


class BuildError(RuntimeError):
    pass


def build_cubin(source: Path, arch: str, options: Sequence[str] = ()) -> bytes:
    text, includes = source.read_bytes(), _include_folders()
    flags = [f"--gpu-architecture={arch}", "--std=c++17", "--generate-line-info", *options]
    flags += [f"--include-path={folder}" for folder in (source.parent, *includes)]
    headers = [*sorted(source.parent.glob("*.cuh")), *(folder / "cuda/std/__cccl/version.h" for folder in includes)]
    parts = [text, *(header.read_bytes() for header in headers if header.is_file())]
    key = hashlib.sha256(b"\0".join([*parts, repr((flags, _call(nvrtc.nvrtcVersion))).encode()])).hexdigest()[:24]
    cached = cache_folder("cubins") / f"{source.stem}-{key}.cubin"
    with contextlib.suppress(OSError):
        return cached.read_bytes()
    cubin = _compile(text, source.name, flags)
    # A read-only home costs a build in every process, but no result.
    with contextlib.suppress(OSError):
        cached.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(cached, cubin)
    return cubin


def _compile(text: bytes, name: str, flags: list[str]) -> bytes:
    (program,) = _call(nvrtc.nvrtcCreateProgram, text, os.fsencode(name), 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), list(map(os.fsencode, flags)))
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise BuildError(f"NVRTC could not compile {name}\n{log.rstrip(bytes(1)).decode(errors='replace')}")
        return _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _include_folders() -> list[Path]:
    """The runtime's headers and CCCL's (CUB, libcu++): from NVIDIA's wheels if they are there, or else a toolkit."""
    wheels = [folder for entry in sys.path if entry for folder in sorted(Path(entry).glob("nvidia/*/include"))]
    roots = [*wheels, *(folder / "include" for folder in toolkit_folders())]
    runtime = [root for root in roots if (root / "cooperative_groups.h").is_file()]
    cccl = [folder for root in roots for folder in (root / "cccl", root) if (folder / "cub").is_dir()]
    return list(dict.fromkeys([*cccl[:1], *runtime[:1]]))


def _fetch(program: Any, get_size: Any, get: Any) -> bytes:
    buffer = bytearray(*_call(get_size, program))
    _call(get, program, buffer)
    return bytes(buffer)


def _call(function: Any, *args: Any) -> list[Any]:
    status, *values = function(*args)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise BuildError(f"{function.__name__}: {status.name}")
    return list(values)
