"""A case that does not fit together with kbench's copies is still checked, and no impl is blamed for those copies."""

import pytest
import torch
from harness import codes, run_json, sum_impl, write

from kbench.problems.native.load import NativeProblem
from kbench.worker.case_runner import CaseRunner

NO_ROOM = "CUDA out of memory. Tried to allocate 96.00 GiB. GPU 0 has a total capacity of 64 GiB."
WRONG = {
    "drops_one": "return x[:-1].sum()",
    "overwrites": "total = x.sum(); x.zero_(); return total",
    "stale": "return first.setdefault(0, x.sum())",
}


def fail_when(monkeypatch, owner, name, condition):
    real = getattr(owner, name)

    def method(self, *args, **options):
        if condition(self, *args):
            raise torch.OutOfMemoryError(NO_ROOM)
        return real(self, *args, **options)

    monkeypatch.setattr(owner, name, method)


def rows(folder, *args, **options):
    return {each["impl"]: each for each in run_json(folder, *args, "--device=cuda", **options)["results"]}


@pytest.mark.parametrize("reference_fits", [True, False])
def test_with_the_copies_on_the_host_the_verdicts_are_the_same(tmp_path, monkeypatch, reference_fits):
    fail_when(monkeypatch, CaseRunner, "copy_for_impl", lambda runner, *_: not runner.device.low_memory)
    fail_when(monkeypatch, NativeProblem, "answer", lambda _, draw: draw.moves and not reference_fits)
    for name, body in {"right": "return x.sum()", **WRONG}.items():
        sum_impl(tmp_path / f"{name}.py", body, "first = {}")
    impls = [f"--impl={name}.py" for name in ("right", *WRONG)]
    found = rows(tmp_path, "test", "vectorsum", *impls, "--case=size=5000")
    assert {name: each["status"] for name, each in found.items()} == {"right": "pass"} | dict.fromkeys(WRONG, "wrong")
    assert codes(found["right"]) == ({"low-memory"} if reference_fits else {"low-memory", "not-audited"})


@pytest.mark.parametrize(("case", "status", "code"), [("1", "skipped", 4), ("size=5000", "oom", 1)])
def test_a_case_that_cannot_fit_says_what_it_takes(tmp_path, monkeypatch, case, status, code):
    fail_when(monkeypatch, NativeProblem, "generate", lambda *_: True)
    sum_impl(tmp_path / "k.py")
    result = rows(tmp_path, "test", "vectorsum", "--impl=k.py", f"--case={case}", code=code)["k"]
    assert result["status"] == status
    assert "whatever the impl: it takes at least 96" in result["message"]


def test_an_impl_that_runs_out_of_memory_or_keeps_it_is_not_skipped(tmp_path, monkeypatch):
    sum_impl(tmp_path / "k.py", f"raise torch.OutOfMemoryError({NO_ROOM!r})")
    assert rows(tmp_path, "test", "vectorsum", "--impl=k.py", "--case=1", code=1)["k"]["status"] == "oom"
    fail_when(monkeypatch, NativeProblem, "generate", lambda *_: True)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda: 60 << 30)
    assert "keeps 60" in rows(tmp_path, "test", "vectorsum", "--impl=k.py", "--case=1", code=1)["k"]["message"]


def test_a_problem_whose_own_model_does_not_fit_is_skipped(tmp_path):
    model = f"class Model(torch.nn.Module):\n    def forward(self, x): raise torch.OutOfMemoryError({NO_ROOM!r})\n"
    inputs = "def get_inputs(): return [torch.randn(8)]\ndef get_init_inputs(): return []\n"
    write(tmp_path / "problem.py", f"import torch\n{model}{inputs}")
    result = rows(tmp_path, "test", "problem.py", code=4)["Model"]
    assert (result["status"], "96.00 GiB" in result["message"]) == ("skipped", True)


@pytest.mark.isolated
def test_lack_of_memory_under_the_profiler_is_no_finding(tmp_path, monkeypatch):
    def trace_calls(*_):
        raise MemoryError

    monkeypatch.setattr("kbench.worker.session.trace_calls", trace_calls)
    result = run_json(tmp_path, "profile", "vectorsum", "--impl=torch", "--case=size=8", "--device=cpu")["results"][0]
    assert (result["status"], codes(result)) == ("pass", set())
    assert "oom under the profiler" in result["kernels_problem"]


def limit(mebibytes):
    total = "torch.cuda.get_device_properties(0).total_memory"
    return f"import torch\ntorch.cuda.set_per_process_memory_fraction({mebibytes} * 2**20 / {total})\n"


def add_impl(folder, name, body, mebibytes):
    top = f"{limit(mebibytes)}kept, side = [], torch.cuda.Stream()\n"
    write(folder / f"{name}.py", f"{top}def custom_kernel(data):\n    a, b, out = data\n    {body}\n")
    return f"--impl={name}.py"


@pytest.mark.gpu
@pytest.mark.parametrize("mebibytes", [1000, 600])
def test_on_a_gpu_wrong_kernels_are_still_caught(tmp_path, mebibytes):
    late = "with torch.cuda.stream(side): torch.cuda._sleep(10**8); return torch.add(a, b, out=out)"
    bodies = {
        "right": ("return torch.add(a, b, out=out)", "pass"),
        "tail": ("torch.add(a[:-1], b[:-1], out=out[:-1]); return out", "wrong"),
        "overwrites": ("return a.add_(b)", "wrong"),
        "reads_empty": ("return torch.empty_like(a).add_(a).add_(b)", "wrong"),
        "late": (late, "invalid"),
    }
    impls = [add_impl(tmp_path, name, body, mebibytes) for name, (body, _) in bodies.items()]
    found = rows(tmp_path, "test", "vectoradd", *impls, "--case=size=5000", "--seeds=1")
    assert {name: each["status"] for name, each in found.items()} == {name: want for name, (_, want) in bodies.items()}
    assert "low-memory" in codes(found["right"])
    assert "the last row" in found["tail"]["message"]


@pytest.mark.gpu
def test_on_a_gpu_an_impl_that_allocates_is_timed_without_the_host(tmp_path):
    impl = add_impl(tmp_path, "k", "return a + b", 1000)
    result = rows(tmp_path, "run", "vectoradd", impl, "--case=size=5000", code=0)["k"]
    assert codes(result) & {"low-memory", "host-sync", "fails-watched"} == {"low-memory"}
    assert result["kernels"]


@pytest.mark.gpu
def test_on_a_gpu_a_kernelbench_problem_needs_room_for_one_copy(tmp_path):
    model = "class Model(torch.nn.Module):\n    def forward(self, x):\n        return {}\n"
    inputs = "def get_inputs(): return [torch.randn(2**29)]\ndef get_init_inputs(): return []\n"
    write(tmp_path / "problem.py", f"import torch\n{model.format('x.relu()')}{inputs}")
    for name, body, mebibytes in (("right", "x.clamp(min=0)", 5200), ("wrong", "x.abs()", 5200), ("small", "x", 1500)):
        write(tmp_path / f"{name}.py", limit(mebibytes) + model.format(body).replace("Model", "ModelNew"))
    found = rows(tmp_path, "test", "problem.py", "--impl=right.py", "--impl=wrong.py", "--impl=small.py", "--seeds=1")
    assert [found[name]["status"] for name in ("right", "wrong", "small")] == ["pass", "wrong", "skipped"]
