"""Building, caching and launching CUDA C++."""

import ctypes
import subprocess
import sys

import pytest
import torch
from harness import ROOT, environment, kbench, run_json, sum_impl, write

from kbench.devices.nvidia.build import BuildError, build_cubin, build_library, parameter_widths, target
from kbench.devices.nvidia.packing import pack_arguments
from kbench.devices.nvidia.tools import find_tool
from kbench.problems.impls import load_impl, unmet_need

needs_nvcc = pytest.mark.skipif(not find_tool("nvcc"), reason="needs nvcc")

BUILDS = [
    ("conv2d/_tile_transforms.cu", "sm_90a", "TILE=64 IMAGES=8"),
    ("conv2d/_tile_transforms.cu", "sm_86", "TILE=56 IMAGES=4"),
    ("conv2d/_filter_transform.cu", "sm_80", "TILE=16 SPAN=8 PACKED=1"),
    ("conv2d/_spectral_product.cu", "sm_90a", "STEPS=8 SETS=4 TAIL=1 DEPTH=2 STAGES=2 RESIDENT=2 PACKED=1 WGMMA=1"),
    ("conv2d/_spectral_product.cu", "sm_80", "STEPS=8 SETS=2 TAIL=1 DEPTH=1 STAGES=4 RESIDENT=3 PACKED=0 WGMMA=0"),
    ("conv2d/_spectral_product.cu", "sm_120", "STEPS=1 SETS=2 TAIL=0 DEPTH=1 STAGES=4 RESIDENT=3 PACKED=1 WGMMA=0"),
    ("decode_attention/split_kv.cu", "sm_90a", "DIM=128 PAGE=16 HEADS=4 WARPS=8 RESIDENT=1 CLUSTER=2"),
    ("decode_attention/split_kv.cu", "sm_80", "DIM=64 PAGE=7 HEADS=10 WARPS=4 RESIDENT=2 CLUSTER=1"),
    ("fp8_gemm/_few_rows.cu", "sm_90a", "ROWS=8 COLUMNS=64 STAGES=5 SPLITS=3 TURNS=1"),
    ("fp8_gemm/_many_rows.cu", "sm_90a", "COLUMNS=256 STAGES=4"),
    ("grayscale/four_pixels.cu", "sm_90a", "THREADS=256"),
    ("histogram/cub_cooperative.cu", "sm_90a", ""),
    ("histogram/lane_counters.cu", "sm_90a", "THREADS=1024 INDEX=unsigned"),
    ("histogram/lane_counters.cu", "sm_75", "THREADS=1024 INDEX=size_t"),
    ("prefixsum/look_back.cu", "sm_90a", "THREADS=128 ROWS=24 SPACING=16"),
    ("prefixsum/look_back.cu", "sm_75", "THREADS=256 ROWS=8 SPACING=16"),
    ("rmsnorm/persistent_rows.cu", "sm_80", "COLS=1025 THREADS=96 UNITS=2 RESIDENT=7 STAGES=1"),
    ("sort/onesweep.cu", "sm_90a", "THREADS=512 ITEMS=32 WINDOW=4 WIDE=1"),
    ("sort/onesweep.cu", "sm_75", "THREADS=256 ITEMS=16 WINDOW=8 WIDE=0"),
    ("topk/group_maxima.cu", "sm_75", "ALIGNED=0 THREADS=512 MAXIMA=4"),
    ("vectorsum/collector.cu", "sm_90a", "THREADS=512 INDEX=unsigned"),
    ("vectorsum/collector.cu", "sm_75", "THREADS=512 INDEX=size_t"),
]
LIBRARIES = ["histogram/cub.cu", "vectorsum/cub.cu"]
# Each takes 10 s to compile, which is left to the machines that can run them.
SLOW_LIBRARIES = ["prefixsum/cub.cu", "sort/cub.cu"]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KBENCH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_the_built_in_sources_compile_for_hopper_and_other_gpus(cache):
    listed = [*(name for name, *_ in BUILDS), *LIBRARIES, *SLOW_LIBRARIES]
    assert set(ROOT.glob("impls/*/*.cu")) == {ROOT / "impls" / name for name in listed}
    for name, arch, defines in BUILDS:
        assert build_cubin(ROOT / "impls" / name, arch, [f"-D{each}" for each in defines.split()]).startswith(
            b"\x7fELF"
        )


@needs_nvcc
@pytest.mark.parametrize("name", [*LIBRARIES, *(pytest.param(name, marks=pytest.mark.gpu) for name in SLOW_LIBRARIES)])
def test_the_cub_baselines_compile_for_hopper(name):
    with build_library(ROOT / "impls" / name, "sm_90a") as path:
        assert path.read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_cache_follows_the_source_its_headers_and_the_defines(tmp_path, cache, encoding):
    source = tmp_path / "k.cu"
    source.write_bytes(
        '#include "inc/a.h"\r\nextern "C" __global__ void k(int* p) { *p = A + N; }\r\n'.encode(encoding)
    )
    write(tmp_path / "inc/a.h", '#include "../b.hpp"')
    write(tmp_path / "b.hpp", "#define A 1")
    assert b".text.k" in build_cubin(source, "sm_90", ["-DN=1"])
    (cached,) = cache.rglob("*.cubin")
    cached.write_bytes(b"from the cache")
    assert build_cubin(source, "sm_90", ["-DN=1"]) == b"from the cache"
    assert build_cubin(source, "sm_90", ["-DN=2"]) != b"from the cache"
    write(tmp_path / "b.hpp", "#define A 2")
    assert build_cubin(source, "sm_90", ["-DN=1"]) != b"from the cache"
    write(source, 'extern "C" __global__ void k(int* p) { *q = 2; }')
    with pytest.raises(BuildError, match=r'k.cu\(1\): error: identifier "q" is undefined'):
        build_cubin(source, "sm_90", ["-DN=1"])


@needs_nvcc
def test_a_library_builds_in_a_folder_of_any_name_and_a_failed_build_says_why(tmp_path, cache):
    source = write(tmp_path / "a $(b) `c`, é/my $k.cu", '#include "n.h"\nextern "C" int answer() { return N; }')
    write(source.with_name("n.h"), "#define N 42")
    with build_library(source, "sm_90") as path:
        assert ctypes.CDLL(str(path)).answer() == 42
    write(source.with_name("n.h"), "")
    with pytest.raises(BuildError, match='identifier "N" is undefined'), build_library(source, "sm_90"):
        pass


def test_an_impl_that_needs_nvcc_is_skipped_without_it(monkeypatch):
    impl = load_impl("cub", ROOT / "impls/vectorsum/cub.py")
    for found, reason in [(None, "needs nvcc; see `kbench doctor`"), ("/bin/nvcc", None)]:
        monkeypatch.setattr("kbench.problems.impls.find_tool", lambda _, found=found: found)
        assert unmet_need(impl, "sm_90", interpreting=False) == reason


@pytest.mark.parametrize(
    ("capability", "instruction"),
    [
        ((9, 0), "wgmma.fence.sync.aligned;"),
        ((10, 0), "tcgen05.fence::before_thread_sync;"),
        ((12, 0), "{ .reg .b8 t; cvt.rn.satfinite.e2m1x2.f32 t, 1.0, 2.0; }"),
    ],
)
def test_each_architectures_own_instructions_build(tmp_path, cache, capability, instruction):
    source = write(tmp_path / "k.cu", f'extern "C" __global__ void k() {{ asm volatile("{instruction}"); }}')
    assert build_cubin(source, target(*capability)).startswith(b"\x7fELF")
    with pytest.raises(BuildError):
        build_cubin(source, target(*capability).removesuffix("a"))


def test_the_usual_headers_build_without_a_toolkit(tmp_path, cache, monkeypatch):
    monkeypatch.setattr("kbench.devices.nvidia.nvrtc.toolkit_folders", list)
    headers = "mma.h cuda_fp16.h cuda_bf16.h cuda_fp8.h cuda_runtime.h cooperative_groups.h cuda_pipeline.h"
    includes = "".join(f"#include <{name}>\n" for name in [*headers.split(), "cuda/std/cstdint", "cuda/barrier"])
    body = (
        "fragment<accumulator, 16, 16, 16, float> c; fill_fragment(c, 1); store_matrix_sync(p, c, 16, mem_row_major);"
    )
    text = f'{includes}using namespace nvcuda::wmma;\nextern "C" __global__ void k(float* p) {{ {body} }}'
    assert b".text.k" in build_cubin(write(tmp_path / "k.cu", text), "sm_80")


def test_the_parameters_widths_are_known_without_the_driver(tmp_path, cache):
    kernels = {"k": "char a, short b, float c, const half* __restrict__ d, double e, int4 f, half g", "k2": ""}
    text = "".join(f'extern "C" __global__ void {name}({listed}) {{}}\n' for name, listed in kernels.items())
    source = write(tmp_path / "k.cu", f"#include <cuda_fp16.h>\n{text}")
    for arch in ("sm_80", "sm_100a"):
        assert [parameter_widths(source, arch, [], name) for name in kernels] == [[1, 2, 4, 8, 8, 16, 2], []]


def test_with_a_cpu_build_of_torch_loading_a_kernel_says_so(monkeypatch):
    from kbench import load_kernel, load_library

    monkeypatch.setattr(torch.version, "cuda", None)
    for load in (lambda: load_kernel("k.cu", "k"), lambda: load_library("k.cu")):
        with pytest.raises(RuntimeError, match=r"requires CUDA, and torch .* is a CPU build"):
            load()


def test_arguments_take_the_width_of_their_parameters():
    values = pack_arguments("k", [4, 8, 4, 8, 1, 4, 8], (-1, 2**40, 0.5, 0.5, True, 2**32 - 1, None))
    assert [ctypes.sizeof(value) for value in values] == [4, 8, 4, 8, 1, 4, 8]
    assert [value.value for value in values] == [-1, 2**40, 0.5, 0.5, 1, -1, None]


@pytest.mark.parametrize(
    ("widths", "args", "message"),
    [
        ([4, 4], (1,), "k takes 2 arguments, but got 1"),
        ([4, 4], (1, 2**32), "k, argument 2: 4294967296 does not fit a parameter of 4 bytes"),
        ([4], (None,), "got a pointer, but the parameter has 4 bytes"),
        ([8], (torch.ones(1),), "the tensor is on cpu"),
        ([2], (0.5,), "got a float, but the parameter has 2 bytes"),
        ([4], ("1",), "argument 1: 'str'"),
    ],
)
def test_arguments_that_would_arrive_as_garbage_are_refused(widths, args, message):
    with pytest.raises(TypeError, match=message):
        pack_arguments("k", widths, args)


def test_the_api_imports_torch_only_when_it_is_used():
    script = "import sys, kbench; assert 'torch' not in sys.modules; from kbench import *; load_kernel, Kernel.launch"
    subprocess.run([sys.executable, "-c", script], env=environment(), check=True)


@pytest.mark.starts_cuda
def test_without_a_gpu_an_undeclared_cuda_impl_is_skipped(tmp_path):
    sum_impl(tmp_path / "k.py", "kbench.load_kernel('k.cu', 'k')", "import kbench")
    (result,) = run_json(tmp_path, "test", "vectorsum", "--impl=k.py", "--case=size=8", "--device=cpu")["results"]
    assert (result["status"], result["message"]) == ("skipped", "needs a GPU")


@pytest.mark.gpu
def test_the_docs_example_passes(tmp_path):
    section = (ROOT / "docs/cuda.md").read_text().split("```")
    write(tmp_path / "impls/vectorsum/atomic.cu", section[1].removeprefix("cpp\n"))
    write(tmp_path / "impls/vectorsum/atomic.py", section[3].removeprefix("python\n"))
    assert "pass" in kbench(tmp_path, "test", "vectorsum", "--impl=atomic", code=0).stdout


@pytest.mark.gpu
@pytest.mark.parametrize("new_driver", [True, False])
def test_a_launch_takes_shapes_floats_and_large_shared_memory_and_names_its_faults(tmp_path, monkeypatch, new_driver):
    from kbench import load_kernel

    monkeypatch.setattr("kbench.devices.nvidia.driver.has", lambda _: new_driver)
    body = "extern __shared__ double s[]; s[7000] = a + b + c; *out = s[7000] * gridDim.y * blockDim.z;"
    source = write(
        tmp_path / "k.cu", f'extern "C" __global__ void k(char a, double b, float c, double* out) {{{body}}}'
    )
    kernel, out = load_kernel(source, "k"), torch.zeros(1, dtype=torch.float64, device="cuda")
    kernel.launch((1, 2), (1, 1, 5), 1, 0.5, 0.25, out, shared_bytes=60_000)
    assert out.item() == 17.5
    with pytest.raises(RuntimeError, match=r"k<<<1, 4096, 0>>>.*INVALID_VALUE"):
        kernel.launch(1, 4096, 1, 0.5, 0.25, out)
    with pytest.raises(RuntimeError, match='has no extern "C" kernel named other'):
        load_kernel(source, "other")
