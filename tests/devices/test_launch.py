"""What the driver receives from a launch. The first with some argument types takes another path than the later ones."""

import ctypes
import importlib.util
import math
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from harness import ROOT, write

from kbench.devices.nvidia import driver
from kbench.devices.nvidia.launch import Kernel, load_kernel

STREAM = 0x7F12_3456_7890
Observer = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_uint64), ctypes.c_void_p, ctypes.c_int)


class OnGpu(torch.Tensor):
    is_cuda = True


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("cuda") / "fake.so"
    headers = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/include"
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{headers}", ROOT / "tests/data/fake_cuda.c", "-o", path], check=True)
    return ctypes.CDLL(str(path))


@pytest.fixture
def gpu(library, monkeypatch):
    seen = SimpleNamespace(launches=[], meanwhile=[])

    @Observer
    def observer(launch, arguments, size):
        if launch:
            seen.launches.append((launch[:9], ctypes.string_at(arguments, size)))
        elif seen.meanwhile:
            seen.meanwhile.pop()()

    ctypes.c_void_p.in_dll(library, "observer").value = ctypes.cast(observer, ctypes.c_void_p).value
    monkeypatch.setattr(driver, "_library", lambda: library)
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: 1, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", [0, STREAM].__getitem__, raising=False)
    yield seen


def kernel_with(*widths):
    return Kernel("k", ctypes.c_char_p(bytes(widths)), list(widths))


def test_each_launch_delivers_its_own_arguments(gpu):
    kernel, x = kernel_with(1, 8, 2, 4, 8, 4, 8, 8), torch.ones(4).as_subclass(OnGpu)
    calls = [
        (True, x, -3, 0.5, 0.1, 7, 2**40, x[1:]),
        (False, x[2:], 300, -0.0, math.inf, -(2**31), -1, x),
        (True, x, 2**16 - 1, 2.0, 1.0, 2**32 - 1, 2**64 - 1, x),
        (True, x, 2**15, 2.0, 1.0, 2**31, 5, x),
        (True, x, -1, 2.0, 1.0, -1, -1, x),
        (-128, x.data_ptr(), np.int64(5), np.float64(1.5), 2.0, np.int32(-5), 0, None),
    ]

    def expected(arg, width):
        if isinstance(arg, float):
            return struct.pack("f" if width == 4 else "d", arg)
        whole = arg.data_ptr() if isinstance(arg, torch.Tensor) else int(arg or 0)
        return (whole % 256**width).to_bytes(width, "little")

    for args in calls * 2:
        kernel.launch(1, 1, *args)
        assert gpu.launches[-1][1] == b"".join(map(expected, args, (1, 8, 2, 4, 8, 4, 8, 8)))


def test_a_struct_is_passed_as_bytes_of_its_size(gpu):
    kernel = kernel_with(12, 1, 128, 4)
    for first in (0, 100):
        small, large = bytes(range(first, first + 12)), bytes(range(first, first + 128))
        kernel.launch(1, 1, small, 7, large, -1)
        assert gpu.launches[-1][1] == small + b"\7" + large + b"\xff" * 4
    for size in (127, 129):
        with pytest.raises(TypeError, match=f"k, argument 3: got {size} bytes, but the parameter has 128"):
            kernel.launch(1, 1, small, 7, bytes(size), -1)


def test_a_float_too_large_for_its_parameter_is_infinite(gpu):
    kernel = kernel_with(4)
    for _ in range(2):
        kernel.launch(1, 1, -1e300)
    assert [arguments for _, arguments in gpu.launches] == [struct.pack("f", -math.inf)] * 2


def test_each_launch_delivers_its_own_shape(gpu):
    for cooperative in (True, False):
        kernel = kernel_with()
        kernel.launch((2, 3), (4, 5, 6), shared_bytes=60_000, cooperative=cooperative)
        kernel.launch(np.int64(2**32 - 1), (32,))
        kernel.launch((7, 8, 9), 64, shared_bytes=70_000, cooperative=True)
        assert [launch for launch, _ in gpu.launches[-3:]] == [
            [2, 3, 1, 4, 5, 6, 60_000, STREAM, cooperative],
            [2**32 - 1, 1, 1, 32, 1, 1, 0, STREAM, 0],
            [7, 8, 9, 64, 1, 1, 70_000, STREAM, 1],
        ]


@pytest.mark.parametrize("launched_before", [False, True])
def test_a_bad_launch_is_refused(gpu, launched_before):
    x = torch.ones(1).as_subclass(OnGpu)
    on_cpu = x.clone()
    on_cpu.is_cuda = False
    for args, error, message in [
        ((1, 1, x), TypeError, "k takes 2 arguments, but got 1"),
        ((1, 1, x, 2**32), TypeError, "k, argument 2: 4294967296 does not fit"),
        ((1, 1, x, -(2**31) - 1), TypeError, "k, argument 2: -2147483649 does not fit"),
        ((1, 1, x, x), TypeError, "k, argument 2: got a pointer"),
        ((1, 1, on_cpu, 1), TypeError, "k, argument 1: the tensor is on cpu"),
        ((2**32, 1, x, 1), OverflowError, "4294967296 is no valid size"),
        ((1, (1, -1), x, 1), OverflowError, "-1 is no valid size"),
        ((2.0, 1, x, 1), TypeError, "float"),
        (((1, 1, 1, 1), 1, x, 1), TypeError, "at most three sizes"),
        (((1, 2), 4096, x, 1), RuntimeError, r"^k<<<\(1, 2\), 4096, 0>>>: cuLaunchKernel: CUDA_ERROR_INVALID_VALUE$"),
    ]:
        kernel = kernel_with(8, 4)
        if launched_before:
            kernel.launch(1, 1, x, 1)
        with pytest.raises(error, match=message) as raised:
            kernel.launch(*args)
        assert raised.value.__suppress_context__ or not raised.value.__context__


def test_a_launch_from_another_thread_leaves_one_under_way_alone(gpu):
    kernel = kernel_with(1)
    kernel.launch(1, 1, 1)
    other = threading.Thread(target=kernel.launch, args=(3, 1, 3))
    gpu.meanwhile.append(lambda: (other.start(), other.join()))
    kernel.launch(2, 1, 2)
    assert [(launch[0], *arguments) for launch, arguments in gpu.launches] == [(1, 1), (3, 3), (2, 2)]


@pytest.mark.gpu
@pytest.mark.parametrize("cooperative", [False, True])
def test_a_graph_captures_each_launch_with_its_own_arguments(tmp_path, cooperative):
    body = "if (sync) cooperative_groups::this_grid().sync(); atomicAdd(out, n);"
    text = f'#include <cooperative_groups.h>\nextern "C" __global__ void k(int* out, int n, bool sync) {{ {body} }}'
    kernel, out = load_kernel(write(tmp_path / "k.cu", text), "k"), torch.zeros(1, dtype=torch.int32, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for n in (1, 10, 100):
            kernel.launch(2, 1, out, n, cooperative, cooperative=cooperative)
    assert out.item() == 0
    graph.replay()
    assert out.item() == 222


@pytest.mark.gpu
def test_a_launch_can_be_the_first_thing_that_a_thread_does(tmp_path):
    kernel = load_kernel(write(tmp_path / "k.cu", 'extern "C" __global__ void k(int* out) { *out = 7; }'), "k")
    out = torch.zeros(1, dtype=torch.int32, device="cuda")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(kernel.launch, 1, 1, out).result()
    assert out.item() == 7
