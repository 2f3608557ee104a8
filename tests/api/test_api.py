"""The Python API, from pytest's own process and from a script."""

import functools
import gc
import pkgutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest
import torch
from harness import ROOT, environment, own_op, processes_in, run_json, sum_impl, write

import kbench

SCRIPT = """
    import os, sys
    import kbench

    before = set(os.listdir("/proc/self/fd"))
    try:
        kbench.run("double", impls=["torch", "interrupts.py"], device="cpu")
    except KeyboardInterrupt as error:
        kept = error  # As a notebook does.
    assert set(os.listdir("/proc/self/fd")) == before
    run = kbench.load()
    assert run.id in kept.__notes__[0]
    assert not run.complete and [(each.impl, each.status) for each in run.results] == [("torch", "pass")]
    assert "B is incomplete" in kbench.compare(run, "latest").differences
    assert "torch" not in sys.modules
"""


def python(folder, source):
    done = subprocess.run(
        [sys.executable, write(folder / "script.py", source)],
        cwd=folder,
        env=environment(),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr


def codes(result):
    return {finding.code for finding in result.findings}


def descriptors():
    gc.collect()
    return {path.name for path in Path("/proc/self/fd").iterdir()}


def test_the_exports_are_listed_and_no_submodule_can_take_their_place():
    assert [name for name in dir(kbench) if not name.startswith("__")] == sorted({*kbench.__all__} - {"__version__"})
    assert all(getattr(kbench, name).__name__ == name for name in kbench.__all__ if name != "__version__")
    assert not {module.name for module in pkgutil.iter_modules(kbench.__path__)} & {*kbench.__all__}
    assert not hasattr(kbench, "benchmark")
    assert (ROOT / "kbench/py.typed").is_file()


@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_measure_gives_a_result_and_changes_nothing(cache):
    x = torch.ones(1000, device="cuda" if torch.cuda.is_available() else "cpu")

    def state():
        return torch.get_rng_state().tolist(), torch.get_num_threads(), torch.is_grad_enabled(), gc.isenabled()

    before = state()
    result = kbench.measure(x.sum, cache=cache)
    assert state() == before
    assert (result.impl, result.status, result.accuracy, result.method.cache) == ("sum", "pass", None, cache)
    assert 5 <= len(result.samples_us) <= 100
    assert min(result.samples_us) <= result.time_us <= max(result.samples_us)
    assert msgspec.json.decode(msgspec.json.encode(result), type=kbench.Result) == result
    with pytest.raises(ZeroDivisionError):
        kbench.measure(functools.partial(divmod, 1, 0))


@pytest.mark.real
def test_a_run_from_a_thread_is_what_the_cli_reads_and_leaves_nothing_behind(tmp_path, monkeypatch, capfd):
    own_op(tmp_path)
    wrong = sum_impl(tmp_path / "wrong.py", "print('noise'); return x")
    monkeypatch.chdir(tmp_path)

    def state():
        return descriptors(), threading.active_count(), processes_in(tmp_path), signal.getsignal(signal.SIGINT)

    before = state()
    with ThreadPoolExecutor() as pool:
        options = {"impls": ["torch", wrong], "cases": {"size": 77}, "device": "cpu", "tag": "first"}
        run = pool.submit(kbench.run, "double", **options).result()
    assert state() == before
    assert capfd.readouterr().out == ""
    assert [(each.status, each.case) for each in run.results] == [("pass", {"size": 77}), ("wrong", {"size": 77})]
    assert run.complete
    assert run == kbench.load() == kbench.load("first") == kbench.load(tmp_path / f"results/{run.id}.json")
    comparison = kbench.compare(run, "first", threshold_pct=0.5)
    printed = run_json(tmp_path, "compare", "first", "first", "--threshold=0.5%")
    assert comparison == msgspec.convert(printed, kbench.Comparison)


def test_a_script_without_a_guard_keeps_an_interrupted_run_and_never_imports_torch(tmp_path):
    own_op(tmp_path)
    top = "os.kill(int(open('pid').read()), 2); time.sleep(600)"
    sum_impl(tmp_path / "interrupts.py", top=top)
    # A shell that starts the tests in the background has them ignore SIGINT.
    start = "import os, pathlib, signal; signal.signal(2, signal.default_int_handler)"
    python(tmp_path, f"    {start}; pathlib.Path('pid').write_text(str(os.getpid())){SCRIPT}")
    assert not processes_in(tmp_path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kbench.measure(torch.ones(1)), "fn must be a callable without arguments"),
        (lambda: kbench.measure(int, cache="hot"), "cache must be 'cold' or 'warm', not 'hot'"),
        (lambda: kbench.run("vectorsun"), "Did you mean vectorsum"),
        (lambda: kbench.run(None), "target must be an op"),
        (lambda: kbench.run("vectorsum", impls="torhc"), "Did you mean torch"),
        (lambda: kbench.run("vectorsum", impls=[lambda data: data]), "a name or a file, not a function"),
        (lambda: kbench.run("vectorsum", cases=[{"size": 0}]), "out of range"),
        (lambda: kbench.run("vectorsum", cases=1.5), "a case must be a dict"),
        (lambda: kbench.run("vectorsum", constant="weights"), "unknown input"),
        (lambda: kbench.run("vectorsum", processes=1), "from 3 to 32"),
        (lambda: kbench.run("vectorsum", timeout_s=float("nan")), "above 0"),
        (lambda: kbench.run("vectorsum", device="tpu"), "choose auto, cpu or cuda:N"),
        (lambda: kbench.run("vectorsum", tag="latest"), "a meaning of its own"),
        (lambda: kbench.load(), "no runs in results"),
        (lambda: kbench.load("a\0b"), "a name or a path"),
        (lambda: kbench.compare("a", "b", threshold_pct="2%"), "threshold_pct must be a number"),
        (lambda: kbench.compare(kbench.Result(op="", impl="", case={}, status="pass"), "b"), "not a Result"),
    ],
)
def test_bad_input_is_one_exception_before_any_work(tmp_path, monkeypatch, call, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(kbench.UserError, match=message):
        call()
    assert not any(tmp_path.iterdir())


@pytest.mark.gpu
def test_measure_uses_the_callers_device_and_stream_and_gives_its_memory_back():
    with torch.cuda.device(torch.cuda.device_count() - 1), torch.cuda.stream(side := torch.cuda.Stream()):
        x, streams = torch.ones(1 << 24, device="cuda"), set()
        torch.empty(1 << 24, device="cuda").sum()  # Leaves blocks in torch's cache, which must stay there.

        def state():
            memory = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
            return memory, torch.cuda.current_stream(), torch.cuda.get_rng_state().tolist()

        before = state()
        result = kbench.measure(lambda: (streams.add(torch.cuda.current_stream()), x.sum()))
        assert state() == before
    assert streams == {side}
    assert result.method.name == "held"
    assert result.telemetry.sm_clock_max_mhz
    assert "host-sync" not in codes(result)


@pytest.mark.gpu
def test_measure_finds_a_wait_and_may_be_nested_but_not_captured():
    x = torch.ones(1000, device="cuda")
    assert "host-sync" in codes(kbench.measure(lambda: x.sum().item()))
    tune = functools.cache(lambda: kbench.measure(x.sum))
    assert "host-sync" not in codes(kbench.measure(lambda: (tune(), x.sum())))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.add_(1)
        with pytest.raises(kbench.UserError, match="captured"):
            kbench.measure(x.sum)
    assert kbench.measure(graph.replay).time_us


@pytest.mark.gpu
def test_measure_waits_for_the_gpus_lock(tmp_path, monkeypatch):
    from kbench.api import arguments
    from kbench.engine.lock import gpu_lock

    monkeypatch.setenv("KBENCH_LOCK_DIR", str(tmp_path))
    waiting = threading.Event()
    monkeypatch.setattr(arguments, "notice", lambda _: waiting.set())
    with ThreadPoolExecutor() as pool:
        with gpu_lock(f"GPU-{torch.cuda.get_device_properties(0).uuid}", timing=True, notice=print):
            measured = pool.submit(kbench.measure, int)
            assert waiting.wait(60)
        assert measured.result().status == "pass"


@pytest.mark.gpu
def test_a_fault_under_measure_is_an_exception_and_no_abort(tmp_path):
    source = """
        import gc, itertools, kbench, pytest, torch
        x, calls = torch.ones(4, device="cuda"), itertools.count()
        good, bad = torch.tensor([[0], [99]], device="cuda")
        with pytest.raises(RuntimeError):
            kbench.measure(lambda: x[bad if next(calls) > 4 else good])
        gc.collect()
    """
    python(tmp_path, source)


@pytest.mark.gpu
def test_a_run_after_the_caller_has_started_cuda_with_an_impl_that_measures(tmp_path, monkeypatch):
    torch.ones(1, device="cuda")
    monkeypatch.chdir(tmp_path)
    sum_impl(tmp_path / "tuned.py", top="import kbench; kbench.measure(torch.ones(9, device='cuda').sum)")
    run = kbench.run("vectorsum", impls=["torch", "tuned.py"], cases=0, timeout_s=60)
    assert [(each.status, each.method.name) for each in run.results] == [("pass", "held")] * 2
    # Other tests may be on the GPU too. Three processes that take samples, the traced one and this one are not them.
    assert "gpu-shared" not in codes(run.results[0]) or run.results[0].telemetry.gpu_processes > 5
