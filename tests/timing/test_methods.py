"""The timing methods as a GPU would see them, on the fake device."""

import contextlib
import re

import harness
import pytest
from fake_device import GPU, FakeDevice
from harness import ROOT, own_op, run_json, sum_impl

import kbench
from kbench.engine import context
from kbench.engine.config import MethodChoice, RunConfig
from kbench.engine.progress import Progress
from kbench.records import store
from kbench.records.schema import Settings
from kbench.selection.select import Query
from kbench.timing import methods
from kbench.timing.interface import TimingMethod
from kbench.workflows.callables import measure
from kbench.workflows.run import run_on_device

ROOFLINE = store.load(ROOT / "tests/data/profile-v1.json").limits
# What the device is asked for one sample, by method and cache.
SAMPLES = {
    ("held", "cold"): "flush block start stop synchronize",
    ("held", "warm"): "flush synchronize start stop synchronize block start stop synchronize",
    ("leaderboard", "cold"): "synchronize" + 2 * " flush-by-writing start stop synchronize",
}


@pytest.fixture(autouse=True)
def fake_gpu(tmp_path, monkeypatch, script):
    own_op(tmp_path, cases="benchmark = [{ size = 8 }]")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KBENCH_LOCK_DIR", str(tmp_path))
    # Its kernels need a real GPU.
    monkeypatch.setattr(context, "gpu_roofline", lambda *_: ROOFLINE)
    monkeypatch.setattr(
        measure, "callers_device", lambda *_, **__: contextlib.nullcontext(FakeDevice(script, has_streams=True))
    )


def run(tmp_path, body="return x + x", top="", method="held", cache="cold"):
    sum_impl(tmp_path / "k.py", body, top)
    query, timing = Query(["double"], ["k.py"]), MethodChoice((method,), cache=cache)
    config = RunConfig(query=query, method=timing, settings=Settings(), device="cuda", trace="off")
    record = run_on_device(config, Progress())
    assert record.environment.uuid == GPU.uuid
    return record.results[0]


def times_staged(script, sequence):
    """How often the device was asked for exactly this, with at most a clock reading in between."""
    events = " ".join(event.replace(" ", "-") for event in script.events if event != "read clock")
    return len(re.findall(sequence, events))


@pytest.mark.parametrize(
    ("method", "cache", "time_us"), [("held", "cold", 10), ("held", "warm", 6), ("leaderboard", "cold", 60)]
)
def test_every_sample_is_staged_as_its_method_says(tmp_path, script, method, cache, time_us):
    result = run(tmp_path, method=method, cache=cache)
    assert (result.status, len(result.processes), set(result.samples_us)) == ("pass", 3, {time_us})
    assert times_staged(script, SAMPLES[method, cache]) == len(result.samples_us)
    assert (result.method.name, result.telemetry.sm_clock_max_mhz) == (method, 1980)
    assert [finding.code for finding in result.findings] == ["host-bound"] * (method == "leaderboard")


@pytest.mark.parametrize(("cache", "time_us"), [("cold", 10), ("warm", 6)])
def test_measure_stages_its_samples_in_the_same_way(script, cache, time_us):
    result = kbench.measure(int, cache=cache)
    assert (set(result.samples_us), result.method.name, result.accuracy) == ({time_us}, "held", None)
    # It has no inputs to wait for before the call that warms the cache.
    sequence = SAMPLES["held", cache].replace("flush synchronize", "flush")
    assert times_staged(script, sequence) == len(result.samples_us)


def test_the_blocking_kernel_outlasts_the_hosts_time_for_a_call(tmp_path, script):
    script.host_us = [3000]
    result = run(tmp_path)
    assert (result.time_us, result.processes[0].host_us, result.processes[0].discarded) == (10, 3000, 0)


def test_a_sample_that_was_queued_too_late_is_dropped_and_taken_again(script):
    script.host_us = [50, 50, 50, 50, 400, 50]
    result = kbench.measure(int)
    assert script.blocks_us[:4] == [300, 300, 900, 300]
    assert (set(result.samples_us), result.processes[0].discarded, result.findings) == ({10}, 1, [])


def test_a_call_that_outlasts_every_blocking_kernel_is_timed_with_its_wait_and_says_so(script):
    script.host_us = [50, 50, 50, 10_300]
    result = kbench.measure(int)
    assert script.blocks_us[:6] == [300, 900, 2700, 8100, 300, 300]
    assert (result.time_us, result.processes[0].discarded) == (10_010, 4)
    assert [finding.code for finding in result.findings] == ["host-sync"]


@pytest.mark.parametrize(("method", "cache"), SAMPLES)
def test_every_timed_call_has_new_tensors_and_new_values(tmp_path, method, cache):
    # An impl's own copies keep its earlier inputs alive, so that a new tensor cannot share an old one's address.
    body = "print(x.tolist(), x.data_ptr(), sep='|', file=log, flush=True); kept.append(x); return x + x"
    result = run(tmp_path, body, "log, kept = open('calls', 'a'), []", method, cache)
    values, addresses = zip(*(line.split("|") for line in (tmp_path / "calls").read_text().splitlines()), strict=True)
    assert len(set(values)) == len(values) > len(result.samples_us)
    # The one call on the same tensor is the check for a stale cache.
    assert len(set(addresses)) == len(addresses) - 1


@pytest.mark.parametrize("method", ["held", "leaderboard"])
@pytest.mark.parametrize("sample", [1, 3])
def test_one_wrong_answer_among_the_timed_calls_fails_the_row(tmp_path, script, monkeypatch, method, sample):
    monkeypatch.setattr(FakeDevice, "current", script, raising=False)
    flushes = "sum(event.startswith('flush') for event in FakeDevice.current.events)"
    # The other two workers have each flushed once while they warmed up.
    count = 2 + sample * (2 if method == "leaderboard" else 1)
    result = run(tmp_path, f"return x + x + ({flushes} == {count})", "from fake_device import FakeDevice", method)
    assert (result.status, result.time_us, "(timed)" in result.message) == ("wrong", None, True)


def test_the_clock_is_read_before_the_check_disturbs_it(tmp_path, script):
    run(tmp_path)
    readings = [index for index, event in enumerate(script.events) if event == "read clock"]
    assert {tuple(script.events[index - 2 : index]) for index in readings} == {("stop", "synchronize")}


def test_a_line_in_the_table_is_all_that_a_new_method_needs_to_run_and_be_shown(tmp_path, monkeypatch):
    def sample(new_call, setup):
        return [new_call().run(lambda: None) for _ in range(2)][-1]

    twice = TimingMethod(name="twice", sample=sample, enough=lambda samples, *_: len(samples) == 4, label="second call")
    monkeypatch.setitem(methods.METHODS, "twice", twice)
    result = run(tmp_path, method="twice")
    assert (len(result.samples_us), result.accuracy.calls > 24) == (12, True)
    assert "double on Fake GPU (second call, cold cache)" in harness.kbench(tmp_path, "show", code=0).stdout
    assert run_json(tmp_path, "compare", "latest", "latest")["rows"][0]["verdict"] != "incomparable"
    failing = run(tmp_path, "return x", method="twice")
    assert "--method twice" in failing.reproduce


def test_late_inputs_are_confirmed_behind_a_blocking_kernel_that_a_busy_host_cannot_outlast(
    tmp_path, script, monkeypatch
):
    monkeypatch.setattr(FakeDevice, "current", script, raising=False)
    # It reads too early behind the first blocking kernel. After that, only a long one shows it.
    early = "s.events[-2] == 'block' and (len(s.blocks_us) == 1 or s.blocks_us[-1] > 50_000)"
    result = run(tmp_path, f"s = FakeDevice.current\nreturn x + x + ({early})", "from fake_device import FakeDevice")
    assert (result.status, "does not wait" in result.message) == ("invalid", True)
