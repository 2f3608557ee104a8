"""The impls that kbench ships."""

import subprocess
import sys

import pytest
import torch
from harness import environment, run_json, write

from kbench.devices.nvidia.tools import find_tool
from kbench.problems.formats import load_op
from kbench.problems.impls import impl_files, load_impl
from kbench.records.labels import case_text

OPS = ["conv2d", "grayscale", "histogram", "matmul", "prefixsum", "sort", "vectoradd", "vectorsum"]
OPS += ["cross_entropy", "decode_attention", "fp8_gemm", "rmsnorm", "topk"]
DIFFERENTIABLE = ("cross_entropy", "rmsnorm")
CUDA_IMPLS = {
    "conv2d": "fft_fused",
    "decode_attention": "split_kv",
    "fp8_gemm": "warp_specialized",
    "grayscale": "four_pixels",
    "histogram": "lane_counters",
    "prefixsum": "look_back",
    "rmsnorm": "persistent_rows",
    "sort": "onesweep",
    "topk": "group_maxima",
    "vectorsum": "collector",
}
INTERPRETED = {
    "conv2d": (["triton_direct"], ["size=11,kernelsize=3,channels=3,batch=2", "size=2,kernelsize=1,channels=65"]),
    "matmul": (["tiled"], ["m=1,n=1,k=1", "m=129,n=131,k=35"]),
    "vectoradd": (["streaming"], ["size=1", "size=67"]),
    "vectorsum": (["one_pass", "two_pass"], ["size=1", "size=4095", "size=16387"]),
    "cross_entropy": (["split_rows"], ["rows=18,classes=7,ignored=50", "rows=2,classes=8205"]),
}

COMPILE_TRITON = """
import triton
from triton.backends.compiler import GPUTarget
from impls.conv2d import triton_direct
from impls.fp8_gemm import split_k
from impls.matmul import tiled
from impls.vectoradd import streaming
from impls.vectorsum import one_pass, two_pass

POINTERS = {"x": "*fp32", "w": "*fp32", "out": "*fp32", "partials": "*fp64", "tickets": "*i32"}

def build(kernel, warps=4, stages=3, pointers=POINTERS, **constants):
    types = {name: "constexpr" if name in constants else pointers.get(name, "i32") for name in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, types, constants)
    built = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": warps, "num_stages": stages})
    assert built.metadata.shared <= 227 << 10
    assert built.asm["cubin"].startswith(b"\\x7fELF")
    return built.asm["ptx"]

build(one_pass.sum_with_ticket, BLOCK=4096, SLOTS=1024)
build(two_pass.sum_shares, BLOCK=4096)
build(two_pass.sum_partials, SLOTS=1024)
for config in triton_direct.CONFIGS:
    assert "tf32" not in build(triton_direct.convolve, config.num_warps, **config.kwargs)

operands = {"a": "*fp8e4nv", "b": "*fp8e4nv", "a_scale": "*fp32", "b_scale": "*fp32", "out": "*bf16"}
assert "wgmma" in build(split_k.multiply, 4, 4, operands, ROWS=64, COLUMNS=32, STAGES=4)

halves = dict.fromkeys(["a", "b", "out"], "*fp16")
build(streaming.add, pointers=halves, BLOCK=streaming.BLOCK)
build(tiled.multiply, pointers=halves, ROWS=64, COLUMNS=32, DEPTH=32, GROUP=8)
m, n, k, warps, stages = tiled.HOPPER_TILES[0]
blocks = {name: f"tensordesc<fp16{block}>" for name, block in dict(a=[m, k], b=[k, n], out=[m, n]).items()}
assert "wgmma" in build(tiled.multiply_persistently, warps, stages, blocks, ROWS=m, COLUMNS=n, DEPTH=k, GROUP=8)
"""


def mode_of(op):
    return ["--mode=fwd_bwd"] * (op in DIFFERENTIABLE)


def statuses(run):
    return {(each["impl"], each["status"], each["message"]) for each in run["results"]}


def test_without_a_gpu_each_impl_passes_or_is_skipped(tmp_path):
    run = run_json(tmp_path, "test", *OPS, "--device", "cpu", "--fuzz", "6", "--seed", "1", "--strict", code=0)
    for op in OPS:
        impls = [load_impl(*item) for item in impl_files(op).items()]
        assert statuses({"results": [each for each in run["results"] if each["op"] == op]}) == {
            (impl.name, "skipped", "needs a GPU") if impl.needs else (impl.name, "pass", None) for impl in impls
        }


@pytest.mark.real
def test_triton_kernels_are_right_in_the_interpreter(tmp_path):
    tables = [f"[ops.{op}]\nimpls = {impls}\ncases = {cases}\n" for op, (impls, cases) in INTERPRETED.items()]
    # The last table's.
    suite = write(tmp_path / "triton.toml", "".join(tables) + 'mode = "fwd_bwd"')
    run = run_json(tmp_path, "test", suite, "--device", "cpu", "--strict", env={"TRITON_INTERPRET": "1"}, code=0)
    assert statuses(run) == {(impl, "pass", None) for impls, _ in INTERPRETED.values() for impl in impls}


def test_triton_kernels_compile_for_hopper(tmp_path):
    script = write(tmp_path / "build.py", COMPILE_TRITON)
    done = subprocess.run([sys.executable, script], env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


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
    run = run_json(tmp_path, "test", op, "--fuzz", "12", "--strict", *mode_of(op), code=0)
    assert {impl for impl, *_ in statuses(run)} == set(impl_files(op))
    major, minor = torch.cuda.get_device_capability()
    lacking = {"cub": "needs nvcc; see `kbench doctor`"}
    lacking |= {} if major == 9 else {"warp_specialized": f"needs sm_90; this GPU is sm_{major}{minor}"}
    lacking |= {} if (major, minor) >= (8, 9) else {"split_k": f"needs sm_89+; this GPU is sm_{major}{minor}"}
    skipped = {(impl, "skipped", message) for impl, message in lacking.items()}
    assert statuses(run) - skipped <= {(impl, "pass", None) for impl in impl_files(op)}


@pytest.mark.gpu
@pytest.mark.skipif(not find_tool("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "initcheck"])
@pytest.mark.parametrize(("op", "impl"), CUDA_IMPLS.items())
def test_the_cuda_kernels_pass_the_sanitizer(tmp_path, op, impl, tool):
    if op == "fp8_gemm" and torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("needs Hopper")
    # The larger cases take minutes here, where the reference runs on the CPU. racecheck is slow on any of them.
    cases = [*map(case_text, load_op(op).test), *([] if tool == "racecheck" else ["0"])]
    flags = [f"--impl={impl}", *(f"--case={case}" for case in cases), "--seeds=1", *mode_of(op)]
    assert statuses(run_json(tmp_path, "test", op, *flags, "--sanitize", tool)) == {(impl, "pass", None)}
