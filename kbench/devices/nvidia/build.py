"""Compile CUDA C++, and keep the result on disk."""

import contextlib
import hashlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from kbench.devices.nvidia.tools import find_tool, tool_version, toolkit_folders
from kbench.system.atomic import write_atomically
from kbench.system.paths import cache_folder
from kbench.text import as_utf8

_INCLUDE = re.compile(rb'#\s*include\s*["<]([^">\n]+)')


class BuildError(RuntimeError):
    pass


def build_cubin(source: Path, arch: str, options: Sequence[str] = ()) -> bytes:
    """Device code alone, by NVRTC, which comes with torch and needs no toolkit."""
    includes = _include_folders()
    flags = [f"--gpu-architecture={arch}", "--std=c++17", "--generate-line-info", *options]
    flags += [f"--include-path={folder}" for folder in (source.parent, *includes)]
    versions = [folder / "cuda/std/__cccl/version.h" for folder in includes]
    recipe = (flags, _call(nvrtc.nvrtcVersion), [path.read_bytes() for path in versions if path.is_file()])
    return _cached(source, ".cubin", recipe, lambda: _compile(as_utf8(source.read_bytes()), source.name, flags))


@contextlib.contextmanager
def build_library(source: Path, arch: str) -> Iterator[Path]:
    """A shared library by nvcc, in a file that lasts until it is loaded."""
    nvcc = find_tool("nvcc")
    if nvcc is None:
        raise BuildError(f"{source.name} needs nvcc, which was not found. See `kbench doctor`.")
    flags = ["--shared", "--compiler-options=-fPIC", "--std=c++17", "--generate-line-info"]
    flags.append(f"--generate-code=arch={arch.replace('sm', 'compute')},code={arch}")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / f"{source.stem}.so"

        def run_nvcc() -> bytes:
            # nvcc hands its arguments to a shell, which must not see the names of the user's files.
            (Path(folder) / "source").symlink_to(source.resolve().parent)
            (Path(folder) / "main.cu").write_bytes(b'#include "source/%b"\n' % os.fsencode(source.resolve().name))
            command = [nvcc, *flags, "--include-path=source", "main.cu", "-o", "built.so"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
            if done.returncode:
                raise BuildError(f"nvcc could not compile {source.name}\n{done.stdout}{done.stderr}".rstrip())
            return (Path(folder) / "built.so").read_bytes()

        library.write_bytes(_cached(source, ".so", (flags, nvcc, tool_version(nvcc)), run_nvcc))
        yield library


def _cached(source: Path, suffix: str, recipe: object, build: Callable[[], bytes]) -> bytes:
    key = hashlib.sha256(repr((list(_with_headers(source).values()), recipe)).encode()).hexdigest()[:24]
    cached = cache_folder("cuda") / f"{source.stem}-{key}{suffix}"
    with contextlib.suppress(OSError):
        return cached.read_bytes()
    built = build()
    # A read-only home costs a build in every process, but no result.
    with contextlib.suppress(OSError):
        cached.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(cached, built)
    return built


def _with_headers(source: Path) -> dict[Path, bytes]:
    """The file and the user's own that it includes, directly or through one another."""
    found = {source.resolve(): source.read_bytes()}
    unread = [source]
    while unread:
        path = unread.pop()
        for name in _INCLUDE.findall(as_utf8(found[path.resolve()])):
            for header in (folder / os.fsdecode(name) for folder in (path.parent, source.parent)):
                if header.is_file() and header.resolve() not in found:
                    found[header.resolve()] = header.read_bytes()
                    unread.append(header)
    return found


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
