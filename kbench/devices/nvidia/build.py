"""Compile CUDA C++, and keep the result on disk."""

import contextlib
import hashlib
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from kbench.devices.nvidia import nvrtc
from kbench.devices.nvidia.nvrtc import BuildError
from kbench.devices.nvidia.tools import find_tool, tool_version
from kbench.system.atomic import write_atomically
from kbench.system.paths import cache_folder
from kbench.text import as_utf8

_INCLUDE = re.compile(rb'#\s*include\s*["<]([^">\n]+)')
_PARAMETER = re.compile(r"\.param[^,]*?\.[busf](\d+)[^,\[]*(?:\[(\d+)\])?")


def target(major: int, minor: int) -> str:
    """From Hopper on, only code for the "a" target may use wgmma, tcgen05 or the block-scaled mma."""
    return f"sm_{major}{minor}{'a' if major >= 9 else ''}"


def build_cubin(source: Path, arch: str, options: Sequence[str] = ()) -> bytes:
    """Device code alone, by NVRTC, which comes with torch and needs no toolkit."""
    return _by_nvrtc(source, arch, options, "CUBIN")


def parameter_widths(source: Path, arch: str, options: Sequence[str], kernel: str) -> list[int]:
    """In bytes, from the kernel's declaration in PTX."""
    ptx = _by_nvrtc(source, arch, options, "PTX").decode(errors="replace")
    (declared,) = re.findall(rf"\.entry\s+{re.escape(kernel)}\s*\(([^)]*)\)", ptx)
    return [int(bits) // 8 * int(count or 1) for bits, count in _PARAMETER.findall(declared)]


def _by_nvrtc(source: Path, arch: str, options: Sequence[str], product: Literal["CUBIN", "PTX"]) -> bytes:
    includes = nvrtc.include_folders()
    flags = [f"--gpu-architecture={arch}", "--std=c++17", "--generate-line-info", *options]
    flags += [f"--include-path={folder}" for folder in (source.parent, *includes)]
    versions = [folder / "cuda/std/__cccl/version.h" for folder in includes]
    recipe = (flags, nvrtc.version(), [path.read_bytes() for path in versions if path.is_file()])
    build = partial(nvrtc.compiled, as_utf8(source.read_bytes()), source.name, flags, product)
    return _cached(source, f".{product.lower()}", recipe, build)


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
