"""Stand in for the GPU: the impls' own Python launches their own CUDA sources, built by g++ against cuda.h."""

import ctypes
import functools
import re
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

HERE = Path(__file__).parent
ENTRY = 'extern "C" bool launch_{0}(int g, int b, size_t s, long long* a) {{ return launch({0}, g, b, s, a); }}\n'


class Gpu(NamedTuple):
    """Both the stream and the properties of a small GPU."""

    device: str = "cpu"
    major: int = 8
    multi_processor_count: int = 3
    # The least that any GPU since sm_80 gives a block.
    shared_memory_per_block_optin: int = 99 << 10


class Kernel(NamedTuple):
    entry: object

    def resident_blocks(self, threads):
        return Gpu().multi_processor_count

    def launch(self, grid, block, *args, shared_bytes=0):
        values = [arg.data_ptr() if isinstance(arg, torch.Tensor) else arg or 0 for arg in args]
        values = [struct.unpack("q", struct.pack("d", each))[0] if isinstance(each, float) else each for each in values]
        self.entry.restype = ctypes.c_bool
        within = self.entry(grid, block, ctypes.c_size_t(shared_bytes), (ctypes.c_int64 * len(values))(*values))
        assert within, "a block went past its shared memory"


def install(monkeypatch, *impls):
    if not shutil.which("g++"):
        pytest.skip("the emulator needs g++")
    for impl in impls:
        monkeypatch.setattr(impl, "load_kernel", load_kernel)
    monkeypatch.setattr(torch.cuda, "current_stream", Gpu)
    monkeypatch.setattr(torch.cuda, "get_device_properties", Gpu)


def load_kernel(source, name, defines=None):
    return Kernel(getattr(_build(source, tuple((defines or {}).items())), f"launch_{name}"))


@functools.cache
def _build(source, defines):
    text = source.read_text()
    kernels = re.findall(r"^    (\w+)\(const ", text, re.MULTILINE)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # The headers here replace the impls' headers of the same names, which hold PTX.
        for header in (*source.parent.glob("*.cuh"), *HERE.glob("*.cuh"), HERE / "cuda.h"):
            shutil.copy(header, folder)
        (folder / "k.cpp").write_text(f'#include "cuda.h"\n{text}' + "".join(map(ENTRY.format, kernels)))
        # A misaligned 16-byte access is a fault on a GPU, and so it is here.
        flags = ["-std=c++20", "-O1", "-w", "-shared", "-fPIC", "-fno-gnu-unique", "-fno-strict-aliasing"]
        flags += ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error", "-Wl,-Bsymbolic"]
        # A fortified _longjmp refuses to change stacks.
        flags += ["-U_FORTIFY_SOURCE"]
        flags += [f"-D{macro}={value}" for macro, value in defines]
        subprocess.run(["g++", *flags, "k.cpp", "-o", "k.so"], cwd=folder, check=True)
        return ctypes.CDLL(str(folder / "k.so"))
