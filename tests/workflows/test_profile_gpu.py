"""Profiles and the roofline on a real GPU. How true their figures are is measured in benchmarks/profiles.py."""

import json
import shutil
import subprocess

import pytest
from harness import ROOT, codes, kbench, run_json, sum_impl, write

from kbench.devices.nvidia.tools import find_tool

pytestmark = pytest.mark.gpu

SLOW = (ROOT / "docs/examples/slow_sum.py").read_text()
SPILLING = """
    extern "C" __global__ void __launch_bounds__(1024, 2) crowded(float* x, int n) {
      float kept[96];
      for (int i = 0; i < 96; ++i) kept[i] = x[i * 1024 + threadIdx.x];
      for (int turn = 0; turn < n; ++turn) {
    #pragma unroll
        for (int i = 0; i < 96; ++i) kept[i] += kept[(i + 1) % 96] * kept[(i + 7) % 96];
      }
      for (int i = 0; i < 96; ++i) x[i * 1024 + threadIdx.x] = kept[i];
    }
"""
SPILL_TOP = "import kbench\nk = kbench.load_kernel('crowded.cu', 'crowded')\ns = torch.zeros(2**17, device='cuda')"
GRAPH_TOP = """
    g, s = torch.cuda.CUDAGraph(), torch.ones(8, device="cuda")
    with torch.cuda.graph(g):
        s.cos_()
"""
UNUSED = "import triton\n@triton.jit\ndef mine(x): pass"


def by_impl(run):
    return {result["impl"]: result for result in run["results"]}


def test_each_fault_gets_its_finding(tmp_path):
    write(tmp_path / "crowded.cu", SPILLING)
    impls = {
        "register-spills": ("k.launch(1, 1024, s, 4, cooperative=True); return x.sum()", SPILL_TOP),
        "host-sync": ("return x.sum() * (x[0].item() * 0 + 1)", ""),
        "hidden-copy": ("return x.clone().sum()", ""),
        "launch-bound": ("for _ in range(60): out.fill_(1)\nreturn x.sum()", ""),
        "library-fallback": ("g.replay(); return x.sum()", UNUSED + GRAPH_TOP.replace("\n    ", "\n")),
        "memory-bound": ("return x.sum()", ""),
    }
    for code, (body, top) in impls.items():
        sum_impl(tmp_path / f"{code}.py", body, top)
    flags = [f"--impl={code}.py" for code in impls]
    results = by_impl(run_json(tmp_path, "profile", "vectorsum", *flags, "--case=size=2e7", code=0))
    assert {code: codes(results[code]) & {code} for code in impls} == {code: {code} for code in impls}, results
    assert codes(results["memory-bound"]) <= {"memory-bound", "gpu-shared", "noisy", "throttled"}
    assert results["host-sync"]["profile"]["trace"]["syncs"] == ["cudaStreamSynchronize in aten::item"]
    first, *_, last = results["register-spills"]["profile"]["trace"]["steps"]
    assert (first["name"], first["grid"], first["block"], first["registers"]) == (
        "crowded",
        [1, 1, 1],
        [1024, 1, 1],
        32,
    )
    assert (first["local_bytes"] > 0, last["local_bytes"]) == (True, 0)
    assert "<cos>" in results["library-fallback"]["kernels"][0]["name"]
    assert results["launch-bound"]["kernels"][0]["count"] == 60


def test_the_walk_through_from_a_slow_kernel_to_its_fix(tmp_path):
    write(tmp_path / "slow.py", SLOW)
    write(tmp_path / "fixed.py", SLOW.replace("BLOCKS = 32", "BLOCKS = 1024"))
    results = by_impl(run_json(tmp_path, "profile", "vectorsum", "--impl=slow.py", "--impl=fixed.py", "--case=last"))
    assert ("few-blocks" in codes(results["slow"]), "few-blocks" in codes(results["fixed"])) == (True, False)
    assert "library-fallback" not in codes(results["slow"])
    (row,) = run_json(tmp_path, "compare", "slow.py", "fixed.py", "--op=vectorsum", "--case=last", code=0)["rows"]
    assert any(note.startswith("partial_sums shrank") and "grid 32 -> 1024" in note for note in row["notes"]), row


@pytest.mark.parametrize("flags", [[], ["--cache=warm"], ["--method=leaderboard"]])
def test_a_run_records_its_kernels_and_its_share_of_the_roofline(tmp_path, flags):
    run = run_json(tmp_path, "run", "vectorsum", "--impl=collector", "--case=last", *flags, code=0)
    (result,) = run["results"]
    assert [(each["name"], each["count"], each["block"]) for each in result["kernels"]] == [("sum", 1, [512, 1, 1])]
    assert result["kernel_time_us"] == result["kernels"][0]["time_us"]
    assert (result["limit"]["name"], result["profile"], len(result["processes"])) == ("read", None, 3)
    assert set(run["limits"]["tflops"]) >= {"fp32", "fp16"}


def test_without_cupti_the_kernels_are_null_with_the_reason(tmp_path):
    top = """
        import ctypes, re
        cupti = ctypes.CDLL(re.search(r"/.*libcupti.*", open("/proc/self/maps").read())[0])
        rival = ctypes.CFUNCTYPE(None)(lambda: None)
        torch.zeros(1, device="cuda")
        assert cupti.cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), rival, None) == 0
    """
    sum_impl(tmp_path / "k.py", top=top)
    (result,) = run_json(tmp_path, "run", "vectorsum", "--impl=k.py", "--case=0", code=0)["results"]
    assert (result["kernels"], result["kernel_time_us"], bool(result["time_us"])) == (None, None, True)
    assert "CUPTI recorded nothing" in result["kernels_problem"]


@pytest.mark.skipif(not shutil.which("ncu"), reason="needs Nsight Compute")
def test_counters_energy_and_timeline(tmp_path):
    flags = ["--impl=two_pass", "--case=last", "--ncu", "--energy", "--trace=t.json"]
    (result,) = run_json(tmp_path, "profile", "vectorsum", *flags, code=0)["results"]
    profile = result["profile"]
    assert profile["problems"] == {}
    names = [step["name"] for step in profile["trace"]["steps"]]
    assert [each["name"] for each in profile["counters"]] == names
    assert profile["counters"][0]["dram_read_bytes"] == pytest.approx(result["work_bytes"], rel=0.1)
    kept = subprocess.check_output([find_tool("ncu"), "--import", tmp_path / profile["ncu_report"]], text=True)
    assert (all(name in kept for name in names), "spin_kernel" in kept) == (True, False)
    assert 0 < profile["energy"]["above_idle_j"] < profile["energy"]["per_call_j"]
    assert set(names) <= {event["name"] for event in json.loads((tmp_path / "t.json").read_text())["traceEvents"]}
    assert "stalls: long_scoreboard" in kbench(tmp_path, "show", code=0).stdout


def test_denied_counters_get_the_remedy_and_the_rest_is_shown(tmp_path):
    script = """
        #!/bin/sh
        while [ "$1" != --log-file ]; do shift; done
        echo "==ERROR== ERR_NVGPUCTRPERM - The user does not have permission" > "$2"
        shift 2; exec "$@"
    """
    write(tmp_path / "bin/ncu", script).chmod(0o755)
    env = {"PATH": f"{tmp_path / 'bin'}:/usr/bin:/bin"}
    shown = kbench(tmp_path, "profile", "vectorsum", "--impl=torch", "--case=0", "--ncu", env=env, code=0).stdout
    assert "NVreg_RestrictProfilingToAdminUsers=0" in shown
    assert "at::reduce_kernel<sum>" in shown
