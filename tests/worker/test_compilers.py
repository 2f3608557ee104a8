"""Each case gets the code that it would get alone."""

import pytest
import torch
from harness import codes, run_json, sum_impl

pytestmark = pytest.mark.isolated

# The backend needs no compiler, and makes the kind of code show in the time.
COMPILED = """
    kind = [0]
    def backend(graph, examples):
        dynamic = any(isinstance(each, torch.SymInt) for each in examples)
        def compiled(*args):
            kind[0] = 0.003 * dynamic
            return graph(*args)
        return compiled
    torch._dynamo.config.recompile_limit = 2
    total = torch.compile(lambda x, scale=1: x.sum() * scale / scale, backend=backend, dynamic={dynamic})
    {at_import}
"""
BODY = "kind[0] = 0.009; result = total(x{}); time.sleep(kind[0]); return result"
FLAGS = ["--device=cpu", "--case=size=10", "--case=size=20", "--case=size=30"]


@pytest.fixture(autouse=True, scope="module")
def imported_once():
    """The workers are forked from this process, and a first compilation spends seconds on imports."""
    torch.compile(lambda x: x.sum(), backend="eager")(torch.ones(3))
    torch._dynamo.reset()


def compiled_impl(path, dynamic=None, at_import="", more=""):
    sum_impl(path, BODY.format(more), COMPILED.format(dynamic=dynamic, at_import=at_import))


@pytest.mark.parametrize(("dynamic", "at_import"), [(None, ""), (False, ""), (False, "total(torch.ones(7))")])
def test_every_case_is_timed_on_a_static_graph(tmp_path, dynamic, at_import):
    compiled_impl(tmp_path / "k.py", dynamic, at_import)
    results = run_json(tmp_path, "run", "vectorsum", "--impl=k.py", *FLAGS, code=0)["results"]
    assert [(each["time_us"], codes(each)) for each in results] == [(10, set())] * 3


def test_a_live_comparison_keeps_the_cases_apart_too(tmp_path):
    compiled_impl(tmp_path / "k.py", False, "total(torch.ones(7))")
    sum_impl(tmp_path / "plain.py")
    rows = run_json(tmp_path, "compare", "plain.py", "k.py", "--op=vectorsum", *FLAGS[:3], "--budget=0.1")["rows"]
    assert [row["b_us"] for row in rows] == [10, 10]


def test_reaching_the_recompile_limit_within_a_case_is_a_finding(tmp_path):
    compiled_impl(tmp_path / "k.py", False, "import itertools; powers = itertools.count()", ", 2 ** (next(powers) % 9)")
    (result,) = run_json(tmp_path, "test", "vectorsum", "--impl=k.py", *FLAGS[:2], code=0)["results"]
    assert codes(result) == {"recompile-limit"}


TUNED = """
    import triton, triton.language as tl
    from triton.runtime import autotuner

    @triton.jit
    def nothing(x, BLOCK: tl.constexpr):
        pass

    def bench(call, **_):
        print("tuning", autotuner.triton_key()[-7:])
        return [1.0] * 3

    tuned = triton.autotune([triton.Config({"BLOCK": size}) for size in (1, 2)], key=[], do_bench=bench)(nothing)
"""


def test_a_triton_kernel_whose_key_has_no_size_is_tuned_for_each_case(tmp_path):
    sum_impl(tmp_path / "k.py", "tuned[(1,)](x); return x.sum()", TUNED)
    run_json(tmp_path, "test", "vectorsum", "--impl=k.py", *FLAGS, env={"TRITON_INTERPRET": "1"}, code=0)
    (log,) = (tmp_path / "results/logs").rglob("*.log")
    assert log.read_text().splitlines() == [f"tuning size={size}" for size in (10, 10, 20, 20, 30, 30)]


def test_an_autotuner_that_has_a_name_of_its_own_is_recorded_once(tmp_path):
    sum_impl(tmp_path / "k.py", "tuned[(1,)](x); return x.sum()", TUNED)
    run = run_json(tmp_path, "run", "vectorsum", "--impl=k.py", *FLAGS[:2], env={"TRITON_INTERPRET": "1"}, code=0)
    assert [list(process["tuning"]) for process in run["results"][0]["processes"]] == [["tuned"]] * 3
