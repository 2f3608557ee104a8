"""The impls that kbench ships."""

import subprocess
import sys

import pytest
import torch
from harness import ROOT, environment, run_json, write

from kbench.catalog.impls import impl_files, load_impl

OPS = ["conv2d", "histogram", "vectorsum"]

COMPILE_TRITON = """
import triton
from triton.backends.compiler import GPUTarget
from impls.conv2d import triton_direct
from impls.vectorsum import one_pass, two_pass

POINTERS = {"x": "*fp32", "w": "*fp32", "out": "*fp32", "partials": "*fp64", "tickets": "*i32"}

def build(kernel, warps=4, **constants):
    types = {name: "constexpr" if name in constants else POINTERS.get(name, "i32") for name in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, types, constants)
    built = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": warps})
    assert built.asm["cubin"].startswith(b"\\x7fELF")
    return built.asm["ptx"]

build(one_pass.sum_with_ticket, BLOCK=4096, SLOTS=1024)
build(two_pass.sum_shares, BLOCK=4096)
build(two_pass.sum_partials, SLOTS=1024)
for config in triton_direct.CONFIGS:
    assert "tf32" not in build(triton_direct.convolve, config.num_warps, **config.kwargs)
"""


def statuses(run):
    return {(each["impl"], each["status"], each["message"]) for each in run["results"]}


@pytest.mark.parametrize("op", OPS)
def test_without_a_gpu_each_impl_passes_or_is_skipped(tmp_path, op):
    run = run_json(tmp_path, "test", op, "--device", "cpu", "--fuzz", "6", "--seed", "1", "--strict", code=0)
    impls = [load_impl(*item) for item in impl_files(op).items()]
    assert statuses(run) == {
        (impl.name, "skipped", "needs a GPU") if impl.needs else (impl.name, "pass", None) for impl in impls
    }


@pytest.mark.parametrize(
    ("op", "impls", "cases"),
    [
        ("vectorsum", ["one_pass", "two_pass"], ["size=1", "size=4095", "size=16387"]),
        ("conv2d", ["triton_direct"], ["size=11,kernelsize=3,channels=3,batch=2", "size=2,kernelsize=1,channels=65"]),
    ],
)
def test_triton_kernels_are_right_in_the_interpreter(tmp_path, op, impls, cases):
    flags = [*(f"--impl={impl}" for impl in impls), *(f"--case={case}" for case in cases)]
    run = run_json(tmp_path, "test", op, *flags, "--device", "cpu", "--strict", env={"TRITON_INTERPRET": "1"}, code=0)
    assert statuses(run) == {(impl, "pass", None) for impl in impls}


def test_triton_kernels_compile_for_hopper(tmp_path):
    script = write(tmp_path / "build.py", COMPILE_TRITON)
    done = subprocess.run([sys.executable, script], env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("source", sorted(ROOT.glob("impls/*/*.cu")), ids=lambda path: path.name)
def test_cuda_sources_compile_for_hopper(tmp_path, monkeypatch, source):
    from kbench.cuda.build import build_cubin

    monkeypatch.setenv("KBENCH_CACHE_DIR", str(tmp_path))
    assert build_cubin(source, "sm_90").startswith(b"\x7fELF")


def test_the_build_cache_follows_the_source_and_a_failed_build_says_why(tmp_path, monkeypatch):
    from kbench.cuda.build import BuildError, build_cubin

    monkeypatch.setenv("KBENCH_CACHE_DIR", str(tmp_path / "cache"))
    source = write(tmp_path / "k.cu", 'extern "C" __global__ void k(int* p) { *p = 1; }')
    first = build_cubin(source, "sm_90")
    (cached,) = (tmp_path / "cache").rglob("*.cubin")
    cached.write_bytes(b"from the cache")
    assert build_cubin(source, "sm_90") == b"from the cache"
    write(source, 'extern "C" __global__ void k(int* p) { *p = 2; }')
    assert build_cubin(source, "sm_90") not in (first, b"from the cache")
    write(source, 'extern "C" __global__ void k(int* p) { *q = 2; }')
    with pytest.raises(BuildError, match=r'k.cu\(1\): error: identifier "q" is undefined'):
        build_cubin(source, "sm_90")


def test_the_cached_spectrum_is_reused_and_never_stale(monkeypatch):
    from impls.conv2d import fft_cached

    transforms = []
    transform = fft_cached.weight_spectrum
    monkeypatch.setattr(fft_cached, "weight_spectrum", lambda *args: transforms.append(1) or transform(*args))
    x, w, out = torch.randn(1, 2, 8, 8), torch.randn(2, 2, 3, 3), torch.empty(1, 2, 6, 6)
    for change, expected in [(lambda: None, 1), (lambda: None, 1), (lambda: w.numpy().fill(2), 2)]:
        change()
        torch.testing.assert_close(fft_cached.custom_kernel((x, w, out)), torch.conv2d(x, w), atol=1e-4, rtol=0)
        assert len(transforms) == expected


@pytest.mark.gpu
@pytest.mark.parametrize("op", OPS)
def test_on_a_gpu_each_impl_passes_every_case(tmp_path, op):
    run = run_json(tmp_path, "test", op, "--fuzz", "12", "--strict", code=0)
    assert statuses(run) == {(impl, "pass", None) for impl in impl_files(op)}


@pytest.mark.gpu
@pytest.mark.parametrize(("op", "impl"), [("histogram", "cub_cooperative"), ("vectorsum", "one_pass")])
def test_kernels_take_inputs_that_start_anywhere(tmp_path, op, impl):
    write(
        tmp_path / "shifted.py",
        f"""
        import sys, torch
        sys.path.append({str(ROOT)!r})
        from impls.{op} import {impl}
        def custom_kernel(data):
            x, out = data
            return {impl}.custom_kernel((torch.cat([x[:1], x])[1:], out))
        """,
    )
    run_json(tmp_path, "test", op, "--impl", "shifted.py", code=0)
