"""`kbench profile` on the CPU, and all that is done with what an H100 recorded."""

import gzip
import json
import subprocess
import sys
import xml.etree.ElementTree as ET

import msgspec
import pytest
from harness import ROOT, codes, environment, kbench, own_op, run_json, sum_impl, write

from kbench.devices.nvidia.kernel_names import readable
from kbench.engine import roofline
from kbench.engine.defined_kernels import defined_kernels
from kbench.engine.tracing import library_fallback, no_own_kernel, slower_traced
from kbench.records import store
from kbench.records.profile import Profile, grouped
from kbench.records.schema import Method, Telemetry
from kbench.report.pictures.plots import profile_picture
from kbench.report.timeline import timeline_json
from kbench.stats.roofline import roofline_share
from kbench.worker.profiling.trace import traced_calls
from kbench.workflows.profile.advice import advice
from kbench.workflows.profile.counters import parse_counters
from kbench.workflows.profile.ncu import complaint

DATA = ROOT / "tests/data"
# conv2d's last case by fft_fused, fft_tiled and cudnn, with --energy.
PROFILE = DATA / "profile-v1.json"
ROOFLINE = store.load(PROFILE).limits


def recorded_trace():
    """Twice, between the harness's flushes: three kernels, one of them cooperative; clone, sum and item; a graph."""
    return json.loads(gzip.decompress((DATA / "trace-h100.json.gz").read_bytes()))


def recorded_counters():
    return parse_counters(gzip.decompress((DATA / "ncu-h100.csv.gz").read_bytes()).decode())


def test_a_call_is_picked_out_of_a_real_trace():
    first, second = traced_calls(recorded_trace(), on_gpu=True)
    elementwise = ["at::vectorized_elementwise_kernel<Mul>", "at::vectorized_elementwise_kernel<add>"]
    by_torch = ["Memcpy DtoD", "Memset", "at::reduce_kernel<sum>", "Memcpy DtoH"]
    for call in (first, second):
        assert [step.name for step in call.steps] == ["spill", "coop", "tk", *by_torch, *elementwise]
    copy, reduce = first.steps[3], first.steps[5]
    assert (copy.size_bytes, copy.time_us, copy.operator) == (16 << 20, 9.824, "aten::clone")
    assert (reduce.grid, reduce.block, reduce.registers, reduce.shared_bytes) == ((1, 512, 1), (512, 1, 1), 32, 2064)
    assert first.syncs == ["cudaStreamSynchronize in aten::item", "cudaDeviceSynchronize"]
    assert (first.allocations, first.allocated_bytes) == (4, (16 << 20) + 512 + 2048 + 512)
    span_us = first.steps[-1].start_us + first.steps[-1].time_us - first.steps[0].start_us
    assert first.busy_us + sum(step.gap_us for step in first.steps) == pytest.approx(span_us, abs=0.01)
    assert [each.count for each in grouped([*first.steps, *second.steps])] == [2] * 9


def test_time_that_two_streams_share_counts_once():
    document = recorded_trace()
    before = traced_calls(document, on_gpu=True)[0]
    copy = next(event for event in document["traceEvents"] if event.get("cat") == "gpu_memcpy")
    document["traceEvents"].append({**copy, "ts": copy["ts"] + 1, "dur": 5.0})
    after = traced_calls(document, on_gpu=True)[0]
    assert (len(after.steps), after.busy_us) == (10, pytest.approx(before.busy_us, abs=0.002))


def test_a_trace_without_gpu_activity_is_no_trace():
    events = [event for event in recorded_trace()["traceEvents"] if event.get("cat") in ("cpu_op", "user_annotation")]
    assert traced_calls({"traceEvents": events}, on_gpu=True) == []


def test_a_counter_that_has_another_name_or_is_missing_costs_no_other():
    names = '"Kernel Name","gpu__time_duration.sum","dram__bytes_op_read.sum","lts__t_sector_hit_rate.pct"'
    (kernel,) = parse_counters(f'{names}\n"","ns","byte","%"\n"k","2,000","4,096","n/a"\n')
    assert (kernel.time_us, kernel.dram_read_bytes, kernel.dram_written_bytes, kernel.l2_hit_pct) == (
        2,
        4096,
        None,
        None,
    )


def test_real_ncu_output_is_read():
    reduce, triton, *_ = counters = recorded_counters()
    assert (len(counters), reduce.name, triton.name) == (5, "at::reduce_kernel<sum>", "tk")
    assert (reduce.time_us, reduce.dram_read_bytes, reduce.dram_pct, reduce.sm_pct) == (12.352, 16839936, 40.79, 19.15)
    assert (reduce.occupancy_pct, reduce.l1_hit_pct, reduce.l2_hit_pct) == (91.59, 0, 17.6)
    assert list(reduce.stalls_pct) == ["long_scoreboard", "barrier", "membar"]
    assert parse_counters("==WARNING== No kernels were profiled.\n") == []
    assert "--cap-add" in complaint("==PROF== Connected\n==ERROR== ERR_NVGPUCTRPERM - The user does not have")
    assert complaint("==PROF== Connected\n==ERROR== LaunchFailed\n==ERROR== Failed") == "ncu says: LaunchFailed"


@pytest.mark.parametrize(
    ("full", "short"),
    [
        ("matmul_kernel", "matmul_kernel"),
        ("void (anonymous namespace)::scan<128, 4>(float const*, int)", "scan<128, 4>"),
        ("void cutlass::Kernel2<cutlass_80_simt_sgemm_128x32_8x5_nn_align1>(P)", None),
        ("void cub::CUB_300001_SM_900::detail::reduce::Kernel<policy_hub<float, long>::P1000>(float*)", "cub::Kernel"),
        (
            "std::enable_if<!(false), void>::type internal::gemvx::kernel<int, int>(P<int>)",
            "internal::kernel<int, int>",
        ),
        ("_ZN2at6native12_GLOBAL__N_118elementwise_kernelILi128EEEvv", "at::elementwise_kernel"),
        ("_Z4scanILi128EEvPf", "scan"),
        ("(", "("),
    ],
)
def test_names_are_made_readable(full, short):
    assert readable(full) == (short or full.removeprefix("void ").removesuffix("(P)"))


def test_a_result_is_held_against_the_limit_of_its_own_size():
    small = roofline_share(ROOFLINE, 7.3, 6553604, 4, None, "fp32")
    assert (small.name, round(small.time_us, 1), round(small.share_pct)) == ("read", 6.0, 82)
    assert roofline_share(ROOFLINE, 400, 1 << 30, 1 << 29, None, None).time_us == ROOFLINE.copy_us[-1]
    assert roofline_share(ROOFLINE, 400, 1 << 30, 1 << 30, None, None).name == "write"
    assert roofline_share(ROOFLINE, 3000, 8 << 30, 0, None, None).time_us == pytest.approx(
        8 * ROOFLINE.read_us[-1], rel=0.02
    )
    assert roofline_share(ROOFLINE, 4, 100, 4, None, None).name == "launch"
    assert roofline_share(ROOFLINE, 4, None, 4, None, None) is None
    product = roofline_share(ROOFLINE, 219, 117 << 20, 40 << 20, 2 * 4096 * 5120 * 4096, "fp16")
    assert (product.name, product.less_arithmetic, 95 < product.share_pct < 105) == ("fp16", False, True)
    fft = roofline_share(ROOFLINE, 493, 126e6, 26e6, 1.7e12, "fp32")
    assert (fft.name, fft.less_arithmetic, fft.share_pct < 10) == ("read", True, True)


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("def custom_kernel(data): return data[0].sum()", set()),
        ('"""No __global__ void k() here."""\n# __global__ void k()\nS = "// __global__ void k()"', set()),
        ("@triton.autotune(c)\n@triton.jit(debug=True)\ndef a(): pass\n@torch.jit.script\ndef b(): pass", {"a"}),
        ('S = "template <int N> __global__ void __launch_bounds__((N), 2)\\n a(); void __global__ b();"', {"a", "b"}),
        ('S = f"__global__ void a(int x[{n}])"', {"a"}),
        ('S = f"__global__ void a(); __global__ void k_{n}()"', set()),
        ('S = "__global__ void NAME()"', set()),
    ],
)
def test_the_kernels_that_a_source_defines(tmp_path, source, names):
    assert defined_kernels(write(tmp_path / "k.py", source)) == names


def test_a_source_in_a_folder_is_the_impls_own_but_a_packages_kernels_are_not(tmp_path):
    write(tmp_path / "csrc/a.cu", "__global__ void a() {}")
    write(tmp_path / "team/__init__.py", 'SOURCE = "csrc/a.cu"\n@triton.jit\ndef b(): pass')
    assert defined_kernels(write(tmp_path / "k.py", 'load("csrc/a.cu")')) == {"a"}
    assert defined_kernels(write(tmp_path / "k.py", "from team import with_torch")) == set()


def test_only_an_impl_that_passes_over_its_own_kernels_is_told_so():
    steps = traced_calls(recorded_trace(), on_gpu=True)[0].steps
    own = defined_kernels(ROOT / "impls/conv2d/fft_fused.py")
    assert own == {"transform", "forward", "multiply", "inverse"}
    assert library_fallback(own, store.load(PROFILE).results[0].profile.trace.steps) == []
    assert library_fallback(set(), steps) == library_fallback({"tk", "unused"}, steps) == []
    # torch's own kernel of the same name is no proof.
    (finding,) = library_fallback({"reduce_kernel"}, steps[3:])
    assert "a library's kernels: at::vectorized_elementwise_kernel<Mul>, at::reduce_kernel<sum>" in finding.message


def test_a_call_has_no_own_kernel_only_if_every_launch_is_a_librarys():
    steps = traced_calls(recorded_trace(), on_gpu=True)[0].steps
    (finding,) = no_own_kernel(steps[3:])
    assert finding.code == "no-own-kernel" and "at::reduce_kernel<sum>" in finding.message
    assert no_own_kernel(steps) == no_own_kernel(steps[2:]) == []
    assert no_own_kernel([])[0].message == "defines no kernel, and launches none."


@pytest.mark.parametrize(("work", "measured"), [("", 0), ("def work(size):\n    return {'bytes': 8 * size}", 1)])
def test_the_roofline_is_measured_only_for_an_op_whose_table_shows_it(tmp_path, monkeypatch, work, measured):
    calls = []
    monkeypatch.setattr("kbench.engine.context.gpu_roofline", lambda *_: calls.append(1))
    own_op(tmp_path, extra=work)
    kbench(tmp_path, "run", "double", code=0)
    assert len(calls) == measured


@pytest.mark.parametrize("defined", ["kernel", "Kernel"])
def test_a_kernel_named_kernel_is_the_impls_own_although_the_trace_gives_it_a_capital(defined):
    document = recorded_trace()
    for event in document["traceEvents"]:
        if event.get("cat") == "kernel":
            event["name"] = "Kernel"
    steps = traced_calls(document, on_gpu=True)[0].steps
    assert {(step.name, step.full_name) for step in steps if step.kind == "kernel"} == {("kernel", "kernel")}
    assert library_fallback({defined}, steps) == []
    assert library_fallback({"other"}, steps) != []


def test_kernels_that_take_longer_than_their_call_are_a_finding():
    for result in store.load(PROFILE).results:
        assert slower_traced(result.profile.trace, result.time_us) == []
        assert [each.code for each in slower_traced(result.profile.trace, result.time_us / 2)] == ["slower-traced"]


def test_advice_follows_from_the_figures():
    fused, tiled, direct = store.load(PROFILE).results

    def given(result, **changes):
        return [finding.code for finding in advice(msgspec.structs.replace(result, **changes), ROOFLINE)]

    assert [given(each) for each in (fused, tiled, direct)] == [["memory-bound"], ["hidden-copy"], ["headroom"]]
    assert given(direct, limit=msgspec.structs.replace(direct.limit, share_pct=90)) == ["compute-bound"]
    assert given(direct, profile=Profile(trace=direct.profile.trace, counters=recorded_counters())) == ["latency-bound"]
    direct.profile.trace.steps[1].grid, direct.profile.trace.steps[1].local_bytes = (4, 8, 1), 96
    assert given(direct) == ["register-spills", "few-blocks"]
    trace = traced_calls(recorded_trace(), on_gpu=True)[0]
    assert given(fused, time_us=170, profile=Profile(trace=trace)) == ["host-sync", "hidden-copy"]
    trace = msgspec.structs.replace(trace, steps=trace.steps[:3], busy_us=3.6, syncs=[])
    assert given(fused, time_us=8, profile=Profile(trace=trace, host_us=50)) == ["launch-bound", "host-bound"]
    trace = msgspec.structs.replace(
        trace, steps=[msgspec.structs.replace(trace.steps[0], time_us=1.3)] * 60, busy_us=78
    )
    assert given(fused, time_us=110, profile=Profile(trace=trace)) == ["launch-bound"]


def test_a_stored_profile_is_shown_whole(tmp_path):
    shown = kbench(tmp_path, "show", PROFILE, code=0).stdout
    rows = [" ".join(line.split()) for line in shown.splitlines()]
    assert "1.09 us 202 us 41% 4100 128 152 46.0 KiB multiply" in rows
    assert {"share of roofline - - 68% fp32", "energy of a call 334 mJ 1.20 J 30.1 J"} <= set(rows)
    table = kbench(tmp_path, "show", PROFILE, "--format=markdown", code=0).stdout
    assert ("| (3443) | - |" in table, "| 35.8 | 68% fp32 |" in table, "less arithmetic" in table) == (True,) * 3


def test_the_timeline_and_the_picture_of_a_real_profile():
    run = store.load(PROFILE)
    run.results[2].impl = "_a $b$ <c>"
    events = json.loads(timeline_json(run))["traceEvents"]
    tracks = {(event["pid"], event["tid"]): event["args"]["name"] for event in events if event["name"] == "thread_name"}
    spans = [event for event in events if event["ph"] == "X" and event["pid"] == 1]
    assert [each["name"] for each in spans if "GPU" in tracks[1, each["tid"]]] == ["forward", "multiply", "inverse"]
    assert spans[0]["name"] == "conv2d fft_fused size=256,kernelsize=32,channels=128,batch=1"
    assert min(event.get("ts", 0) for event in events) >= 0
    texts = {(each.text or "").strip() for each in ET.fromstring(profile_picture(run, "svg")).iter()}
    assert {"_a $b$ <c>", "multiply", "493 us", "fp32: 52", "fp16: 788, bf16: 823"} <= texts


def test_compare_says_which_kernel_changed(tmp_path):
    run = json.loads(PROFILE.read_text())
    result = run["results"][0]
    forward, multiply, inverse = result["kernels"]
    multiply.update(time_us=302, registers=168, grid=[2050, 1, 1])
    result["kernels"] = [forward, multiply, {**inverse, "name": "backward"}]
    for holder in (result, *result["processes"]):
        holder["samples_us"] = [sample + 100 for sample in holder["samples_us"]]
    write(tmp_path / "b.json", json.dumps(run))
    row = run_json(tmp_path, "compare", PROFILE, "b.json", code=3)["rows"][0]
    grew = "multiply grew 202 us -> 302 us, registers 152 -> 168, grid 4100 -> 2050"
    assert row["notes"] == [grew, "inverse went (67.3 us)", "backward appeared (67.3 us)"]


@pytest.mark.real
def test_on_the_cpu_it_lists_operators_and_says_what_needs_a_gpu(tmp_path):
    sum_impl(tmp_path / "copying.py", "return x.double().sum().float()")
    sum_impl(tmp_path / "wrong.py", "return x.sum() + 1e6")
    sum_impl(tmp_path / "shy.py", "return x.sum() + 1e6 * torch.autograd._profiler_enabled()")
    sum_impl(tmp_path / "frail.py", "if torch.autograd._profiler_enabled(): os.abort()\nreturn x.sum()")
    flags = [f"--impl={name}" for name in ("torch", "copying.py", "wrong.py", "shy.py", "frail.py")]
    flags += ["--case=last", "--device=cpu", "--ncu", "--energy", "--trace=new/t.json", "--plot=p.PNG"]
    run = run_json(tmp_path, "profile", "vectorsum", *flags, code=1)
    plain, copying, wrong, shy, frail = run["results"]
    assert [step["name"] for step in copying["profile"]["trace"]["steps"]] == ["aten::to", "aten::sum", "aten::to"]
    assert copying["profile"]["trace"]["peak_bytes"] >= 8 * 262144
    assert ("hidden-copy" in codes(copying), "hidden-copy" in codes(plain)) == (True, False)
    assert (plain["kernel_time_us"], plain["kernels"], run["limits"]) == (None, None, None)
    assert "needs a GPU" in plain["kernels_problem"]
    assert set(plain["profile"]["problems"]) == {"ncu", "energy"}
    assert [each["status"] for each in (wrong, shy, frail)] == ["wrong", "wrong", "pass"]
    assert ("fails-watched" in codes(frail), "SIGABRT" in frail["profile"]["problems"]["trace"]) == (True, True)
    assert (tmp_path / "p.PNG").read_bytes().startswith(b"\x89PNG")
    assert "aten::sum" in (tmp_path / "new/t.json").read_text()
    shown = kbench(tmp_path, "show", code=0).stdout
    assert all(text in shown for text in ("aten::sum", "No counters: Nsight Compute needs a GPU", "wrong: wrong"))
    assert "--impl shy.py" in shy["reproduce"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--plot=p.jpg"], "must end in .png or .svg"),
        (["--trace=."], "that is a folder"),
        (["--trace=/proc/none/t.json"], "cannot be written"),
        (["--trace=p.svg", "--plot=./p.svg"], "both name"),
    ],
)
def test_a_file_that_cannot_be_written_is_found_before_the_work(tmp_path, flags, message):
    assert message in kbench(tmp_path, "profile", "vectorsum", *flags, code=2).stderr
    assert not (tmp_path / "results").exists()


METER = """
import ctypes, sys, time, msgspec
from kbench.devices.nvidia.energy import NoCounter, measure_energy
work_mj = ctypes.c_ulonglong.in_dll(ctypes.CDLL("libnvidia-ml.so.1"), "work_mj")
def run(calls):
    time.sleep(calls / 1000)
    work_mj.value += 500 * calls
try:
    print(msgspec.json.encode(measure_energy("GPU-capped", run)).decode())
except NoCounter as error:
    sys.exit(str(error))
"""


def test_energy_is_counted_between_the_counters_steps(fake_nvml):
    def meter(env):
        return subprocess.run([sys.executable, "-c", METER], env=environment(env), capture_output=True, text=True)

    energy = json.loads(meter(fake_nvml).stdout)
    assert (energy["above_idle_j"], energy["idle_w"]) == pytest.approx((0.5, 100), rel=0.1)
    at_rest_j = energy["idle_w"] * energy["per_call_us"] / 1e6
    assert energy["per_call_j"] == pytest.approx(energy["above_idle_j"] + at_rest_j, rel=0.01)
    assert (energy["capped"], energy["power_limit_w"], energy["sm_clock_min_mhz"]) == (True, 700, 1230)
    assert "no energy counter" in meter({**fake_nvml, "FAKE_NVML_DENY": "DeviceGetTotalEnergyConsumption"}).stderr


def test_a_run_whose_roofline_is_damaged_gets_a_message(tmp_path):
    run = json.loads(PROFILE.read_text())
    run["limits"]["read_us"].pop()
    write(tmp_path / "run.json", json.dumps(run))
    assert "run.json: not a kbench run: the roofline needs" in kbench(tmp_path, "show", "run.json", code=2).stderr


def test_the_roofline_of_a_shared_gpu_is_measured_once_and_again_when_it_is_free(tmp_path, monkeypatch):
    run, neighbours, measured = store.load(PROFILE), [1, 1, 0], []
    monkeypatch.setenv("KBENCH_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(roofline.nvml, "read_state", lambda _: Telemetry(gpu_processes=neighbours.pop(0)))
    monkeypatch.setattr(roofline, "_measure", lambda *_: measured.append(len(neighbours)) or [run.limits])
    found = [roofline.gpu_roofline(None, run.environment, Method(), print) for _ in range(4)]
    assert (found, measured) == ([run.limits] * 4, [2, 0])


@pytest.mark.parametrize(("name", "waits", "allocations"), [("cudaFreeHost", 1, 0), ("cudaMallocHost", 0, 1)])
def test_pinned_memory_counts_as_a_wait_and_an_allocation(name, waits, allocations):
    document = recorded_trace()
    before = traced_calls(document, on_gpu=True)[0]
    for event in document["traceEvents"]:
        if event.get("name") == "cudaMemsetAsync":
            event["name"] = name
    after = traced_calls(document, on_gpu=True)[0]
    more = len(after.syncs) - len(before.syncs), after.driver_allocations - before.driver_allocations
    assert more == (waits, allocations)
