"""The untimed calls before the samples, and the finding for samples that still fall."""

import contextlib
import itertools
import random
import time
from types import SimpleNamespace

import pytest
from fake_device import FakeDevice
from harness import codes, own_op, run_json, sum_impl

import kbench
from kbench.devices.interface import Timing
from kbench.records.schema import Process, Result
from kbench.timing import warm_up
from kbench.timing.sampler import Samples
from kbench.timing.summary import add_samples
from kbench.workflows.callables import measure

# Read before a test's fake device turns it off.
CALLS = warm_up.MAX_CALLS


@pytest.fixture(autouse=True)
def clock(tmp_path, monkeypatch, script):
    """The warm-up's own, which stands still unless a test moves it."""
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    own_op(tmp_path, cases="benchmark = [{ size = 8 }]")
    monkeypatch.setattr(
        measure, "callers_device", lambda *_, **__: contextlib.nullcontext(FakeDevice(script, has_streams=True))
    )
    # A patch of its own, which ends before the fake device's does.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(warm_up, "MAX_CALLS", CALLS)
        patch.setattr(warm_up, "time", clock)
        yield clock


def run(tmp_path, body, top="", *flags):
    sum_impl(tmp_path / "k.py", body, f"import itertools\ncalls = itertools.count()\n{top}")
    (result,) = run_json(tmp_path, "run", "double", "--impl=k.py", *flags)["results"]
    return result


def test_a_kernel_that_is_slow_for_fifty_calls_gets_its_steady_time(tmp_path):
    result = run(tmp_path, "time.sleep(0.0013 if next(calls) < 50 else 0.001); return x + x")
    assert (set(result["samples_us"]), codes(result)) == ({1010}, set())
    calls = itertools.count()
    assert set(kbench.measure(lambda: time.sleep(0.0013 if next(calls) < 50 else 0.001)).samples_us) == {1010}


@pytest.mark.parametrize(
    ("call_s", "inputs_s", "made"), [(1e-5, 0, 80), (0.0039, 0, 52), (0.011, 0, 0), (1e-5, 0.05, 1), (1e-5, 0.021, 2)]
)
def test_the_warm_up_keeps_to_its_budget_and_gives_up_on_slow_calls(clock, call_s, inputs_s, made):
    calls = []

    def call(count):
        calls.extend([1] * count)
        clock.now += count * (call_s + inputs_s)

    warm_up.warm_up(call, Timing(50, True, lambda: call_s * 1e6))
    assert len(calls) == made


def test_warm_up_calls_have_new_values_and_no_flush_and_do_not_move_the_timed_calls_inputs(tmp_path, script):
    def values(calls):
        warm_up.MAX_CALLS = calls
        script.events.clear()
        (tmp_path / "calls").write_text("")
        top = "log = open('calls', 'a')"
        result = run(tmp_path, "print(x.tolist(), file=log, flush=True); return x + x", top, "--seed=1")
        # The other two workers each flush once while they start.
        assert script.events.count("flush") == len(result["samples_us"]) + 2
        return (tmp_path / "calls").read_text().splitlines()

    few, many = values(3), values(CALLS)
    assert len(set(many)) == len(many) > CALLS
    # The clock decides how many samples follow the first five.
    start = next(index for index, (one, other) in enumerate(zip(few, many, strict=False)) if one != other)
    assert few[start : start + 5] == many[start + CALLS - 3 :][:5]


def test_a_constant_input_is_the_same_tensor_in_the_warm_up(tmp_path):
    result = run(tmp_path, "assert seen.setdefault(0, x) is x; return x + x", "seen = {}", "--constant=x")
    assert result["status"] == "pass"


def test_an_exception_in_the_warm_up_is_the_impls(tmp_path):
    result = run(tmp_path, "assert next(calls) != 40, 'tired'; return x + x")
    assert (result["status"], "tired" in result["message"]) == ("error", True)


def test_a_time_that_still_falls_is_a_finding_and_no_correctness_warning(tmp_path):
    sum_impl(tmp_path / "k.py", "state[0] *= 0.98; time.sleep(state[0]); return x + x", "state = [0.5]")
    (result,) = run_json(tmp_path, "run", "double", "--impl=k.py", "--strict", code=0)["results"]
    assert "still-falling" in codes(result)
    calls = itertools.count()
    (finding,) = kbench.measure(lambda: time.sleep(0.5 * 0.98 ** next(calls))).findings
    assert finding.code == "still-falling"


def falls(*processes):
    return bool(warm_up.falling_findings([Process(list(samples)) for samples in processes]))


def test_only_a_fall_that_moves_the_figure_in_most_processes_counts():
    step, level = [130] * 11 + [100] * 4, [100] * 15
    assert falls(step, step, step) and falls(*[[130, 125, 120, 115, 110]] * 3)
    assert not falls(step, level, level)
    assert not falls(*[step[::-1]] * 3)
    assert not falls(*[[130] * 3 + [100] * 12] * 3)
    assert not falls(*[[3.2] * 10 + [3.0] * 5] * 3)
    assert not falls([100])


@pytest.mark.parametrize(("processes", "count"), [(1, 15), (1, 100), (3, 5), (3, 15)])
def test_noise_is_seldom_taken_for_a_fall(processes, count):
    rng = random.Random(0)
    runs = ([[rng.lognormvariate(5, 0.2) for _ in range(count)] for _ in range(processes)] for _ in range(500))
    assert sum(falls(*each) for each in runs) <= 3


def test_later_processes_can_take_the_finding_back():
    result = Result(op="", impl="", case={}, status="pass")
    add_samples(result, [Samples(Process([105] * 10 + [100] * 5), [], None)], 1)
    assert [finding.code for finding in result.findings] == ["still-falling"]
    add_samples(result, [Samples(Process([105] * 15), [], None)], 1)
    assert result.findings == []
