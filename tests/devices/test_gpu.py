"""What only a GPU can show. Speed is measured in benchmarks/, not here."""

import subprocess
import sys

import pytest
from harness import ROOT, codes, kbench, run_json, start, sum_impl, write

pytestmark = pytest.mark.gpu


def one(folder, *flags, code=0, env=None):
    (result,) = run_json(folder, "run", "vectorsum", "--case=size=1e6", *flags, code=code, env=env)["results"]
    return result


def test_a_result_records_the_gpu_and_only_the_impls_own_memory(tmp_path):
    top = "held = torch.empty(2**20, dtype=torch.uint8, device='cuda')"
    sum_impl(tmp_path / "k.py", "torch.empty(2**25, dtype=torch.uint8, device='cuda'); return x.sum()", top)
    run = run_json(tmp_path, "run", "vectorsum", "--impl=k.py", "--case=size=5e7", env={"CUDA_VISIBLE_DEVICES": "0"})
    (result,) = run["results"]
    assert result["peak_memory_bytes"] == 2**25 + 2**20
    assert None not in result["telemetry"].values()
    assert all(run["environment"][name] for name in ("uuid", "driver", "cuda", "arch"))
    assert result["method"]["name"] == "held"
    assert "host-sync" not in codes(result)


@pytest.mark.parametrize("flags", [["--cache=warm"], ["--method=leaderboard"], ["--constant=x", "--device=cuda:0"]])
def test_the_other_methods(tmp_path, flags):
    assert len(one(tmp_path, "--impl=two_pass", *flags)["processes"]) == 3


def test_another_process_on_the_gpu_is_a_finding(tmp_path):
    script = "import torch; torch.zeros(1, device='cuda'); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        assert "gpu-shared" in codes(one(tmp_path, "--impl=torch"))
        other.kill()


def test_a_kernel_that_hits_the_power_cap_keeps_its_samples(tmp_path):
    top = "a = torch.randn(8192, 8192, dtype=torch.bfloat16, device='cuda')"
    sum_impl(tmp_path / "k.py", "for _ in range(50): a @ a\nreturn x.sum()", top)
    result = one(tmp_path, "--impl=k.py")
    if "power-cap" not in (result["telemetry"]["throttle_reasons"] or []):
        pytest.skip("this GPU stayed under its power cap")
    assert "throttled" in codes(result)
    assert len(result["samples_us"]) >= 15


def test_two_runs_never_time_together(tmp_path):
    sum_impl(tmp_path / "k.py", "print(os.getppid(), file=log, flush=True); return x.sum()", "log = open('calls', 'a')")
    runs = [start(tmp_path, "run", "vectorsum", "--impl=k.py", "--case=0") for _ in range(2)]
    assert [(run.communicate(), run.returncode)[1] for run in runs] == [0, 0]
    servers = (tmp_path / "calls").read_text().split()
    assert sum(first != second for first, second in zip(servers, servers[1:], strict=False)) == 1  # noqa: RUF007


def test_tf32_fails_every_benchmark_case_of_conv2d(tmp_path):
    write(tmp_path / "k.py", "import torch\ndef custom_kernel(data): return torch.conv2d(data[0], data[1])")
    run = run_json(tmp_path, "test", "conv2d", "--impl=k.py", *(f"--case={index}" for index in range(4)), code=1)
    assert [result["status"] for result in run["results"]] == ["wrong"] * 4
    assert min(result["accuracy"]["tolerance_used_pct"] for result in run["results"]) > 400


def test_workers_share_one_tuning(tmp_path):
    env = {"TRITON_CACHE_DIR": str(tmp_path / "cache"), "TRITON_PRINT_AUTOTUNING": "1"}
    (result,) = run_json(tmp_path, "run", "conv2d", "--impl=triton_direct", "--case=0", env=env, code=0)["results"]
    assert len({process["tuning"]["tuned"] for process in result["processes"]}) == 1
    (log,) = (tmp_path / "results/logs").rglob("*.log")
    assert log.read_text().count("best config selected") == 1


def test_a_failed_cuda_build_is_an_error(tmp_path):
    for suffix in ("py", "cu"):
        text = (ROOT / f"impls/histogram/cub_cooperative.{suffix}").read_text()
        write(tmp_path / f"impls/histogram/cub_cooperative.{suffix}", text.replace("InitHistogram", "Missing"))
    (result,) = run_json(tmp_path, "run", "histogram", "--impl=cub_cooperative", "--case=0", code=1)["results"]
    assert result["status"] == "error"
    assert 'has no member "Missing"' in result["message"]


def test_workers_that_do_not_fit_side_by_side_take_turns(tmp_path):
    body = """
        if not held:
            held.append(torch.empty(torch.cuda.mem_get_info()[1] * 2 // 5, dtype=torch.uint8, device="cuda"))
        return x.sum()
    """
    sum_impl(tmp_path / "k.py", body, "held = []")
    assert len(one(tmp_path, "--impl=k.py")["processes"]) == 3


FAULTY = {
    "memcheck": ("float beyond = x[size]; *out = beyond == 123.456f ? 0 : total(x, size);", "Invalid __global__ read"),
    "initcheck": ("*out = scratch[0] == 123.456f ? 0 : total(x, size);", "Uninitialized __global__ memory read"),
    "racecheck": (
        "__shared__ volatile float s; s = threadIdx.x; *out = s < 0 ? 0 : total(x, size);",
        "Race reported",
    ),
}
SOURCE = """
    __device__ float total(const float* x, long long size) {{
      double sum = 0;
      for (long long i = 0; i < size; ++i) sum += x[i];
      return sum;
    }}
    extern "C" __global__ void k(const float* x, long long size, float* out, float* scratch) {{ {} }}
"""


@pytest.mark.parametrize("tool", list(FAULTY))
def test_the_sanitizer_catches_faults_that_still_give_the_right_answer(tmp_path, tool):
    fault, report = FAULTY[tool]
    for name, statement in (("faulty", fault), ("clean", "*out = total(x, size);")):
        write(tmp_path / f"{name}.cu", SOURCE.format(statement))
        top = f"import kbench\nk = kbench.load_kernel('{name}.cu', 'k')"
        body = "k.launch(1, 64, x, len(x), out, torch.empty_like(out)); return out[0]"
        sum_impl(tmp_path / f"{name}.py", body, top)
    args = ["test", "vectorsum", "--impl=faulty.py", "--impl=clean.py", "--case=size=256", "--seeds=1"]
    kbench(tmp_path, *args, code=0)
    faulty, clean = run_json(tmp_path, *args, "--sanitize", tool, code=1)["results"]
    assert (faulty["status"], clean["status"]) == ("wrong", "pass")
    assert report in faulty["message"]
