"""Stress inputs find what a careless generator hides, and blame no right kernel."""

import json
import shlex

import pytest
from harness import codes, kbench, own_op, run_json, sum_impl, write
from small_ops import DEVICES, op_rows, said, verdicts

from kbench.problems.stress_kinds import STRESS_KINDS
from kbench.worker.stress.check import KINDS

RELU = ("x", "torch.rand(16, 64)", "x.relu()")
FP8_NORM = "square = x.float().square().mean(1, True)\nreturn (x.float() / {}).to(torch.float8_e4m3fn)"
NORM = "x * (x.square().mean(-1, keepdim=True) + {}).rsqrt()"
WEIGHTED = ("x, w", "torch.randn(16, 64), torch.ones(64)", "x * w")

# The op; a right impl; one that is wrong only under stress; what the message must say; the level that finds it.
FAULTS = {
    "signs": (RELU, "x.clamp(min=0)", "x + 0", "x centred on 0", "values"),
    "a maximum from 0": (
        ("x", "torch.randn(16, 64)", "x.amax(-1)"),
        "x.sort().values[:, -1]",
        "x.amax(-1).clamp(min=0)",
        "x negative",
        "values",
    ),
    "overflow": (
        ("x", "torch.randn(16, 64)", "x.logsumexp(-1)"),
        "top = x.amax(-1); return top + (x - top[:, None]).exp().sum(-1).log()",
        "low = x.amax(-1).clamp(max=0); return low + (x - low[:, None]).exp().sum(-1).log()",
        "x scaled up",
        "values",
    ),
    "epsilon": (
        ("x", "torch.randn(16, 64).bfloat16()", NORM.format(1e-6)),
        "F.rms_norm(x, [64], eps=1e-6)",
        NORM.format(1e-8),
        "x scaled down",
        "values",
    ),
    "epsilon in fp8": (
        ("x", "torch.rand(16, 64).to(torch.float8_e4m3fn)", FP8_NORM.format("(square + 1e-6).sqrt()")),
        FP8_NORM.format("(square + 1e-6).rsqrt().reciprocal()"),
        FP8_NORM.format("(square.sqrt() + 1e-6)"),
        "x scaled down to its smallest values",
        "values",
    ),
    "a row of zeros": (
        ("x", "torch.randn(16, 64)", NORM.format(1e-20)),
        "F.rms_norm(x, [64], eps=1e-20)",
        NORM.format(0),
        "x zero in the first row",
        "values",
    ),
    "an answer that vanishes": (
        ("x", "torch.rand(16, 512)", "x.prod(-1)"),
        "x.double().prod(-1).float()",
        "x[:, 1:].prod(-1)",
        "with x",
        "values",
    ),
    "half precision in a long sum": (
        ("x", "torch.rand(99999)", "x.square().mean()"),
        "x @ x / len(x)",
        "x.half().float().square().mean()",
        "rounds the same way",
        "values",
    ),
    "a dropped element in bf16": (
        ("x", "torch.rand(8, 4096).bfloat16()", "x.mean(-1)"),
        "x.float().mean(-1).bfloat16()",
        "x[:, :-1].mean(-1)",
        "outlier",
        "values",
    ),
    "a weight of ones": (WEIGHTED, "w * x", "x * w * w", "random values in w", "values"),
    "strides": (RELU, "x.contiguous().relu()", "x.as_strided(x.shape, (64, 1)).relu()", "reversed", "all"),
    "alignment": (RELU, "x.relu()", "x.relu() * (x.data_ptr() % 16 == 0)", "past an aligned address", "all"),
    "nan": (RELU, "x.clamp(min=0)", "x.where(x > 0, 0)", "NaN in three elements of x", "all"),
    "inf": (RELU, "x.clamp(min=0)", "x.clamp(0, 1e30)", "inf in three elements of x", "all"),
}


@DEVICES
@pytest.mark.parametrize("name", list(FAULTS))
def test_a_hidden_fault_is_found_and_named(tmp_path, name, device):
    op, right, wrong, words, level = FAULTS[name]
    rows = op_rows(tmp_path, *op, {"right": right, "wrong": wrong}, f"--stress={level}", device=device)
    assert verdicts(rows) == {"right": "pass", "wrong": "fails-stress"}, rows
    assert words in said(rows["wrong"], "fails-stress")
    if device == "cpu":
        below = {"values": "off", "all": "values"}[level]
        assert set(verdicts(op_rows(tmp_path, *op, {}, f"--stress={below}")).values()) == {"pass"}


def with_a_rule(generate, holds):
    """The impl is wrong unless its second input is as the generator made it."""
    return ("x, y", f"torch.randn(16, 32), {generate}", "x * y"), f"x * y * bool(({holds}).all())"


HONEST = {
    "a mask of floats": with_a_rule("(torch.rand(16, 32) < 0.5).float()", "y * y == y"),
    "indices in floats": with_a_rule("torch.randint(9, (16, 32)).float()", "(y >= 0) & (y < 9) & (y == y.round())"),
    "probabilities": with_a_rule("torch.randn(16, 32).softmax(-1)", "(y.sum(-1) - 1).abs() < 1e-3"),
    "sorted values": with_a_rule("torch.randn(16, 32).sort().values", "y.diff() >= 0"),
    "a gate": with_a_rule("torch.randn(16, 32).sigmoid()", "(y > 0) & (y < 1)"),
    "a triangle": with_a_rule("torch.randn(16, 32).tril()", "y == y.tril()"),
    "a positive definite matrix": (
        ("a, b", "m = torch.randn(9, 9); return m @ m.T + torch.eye(9), m + 0", "torch.linalg.solve(a, b)"),
        "torch.cholesky_solve(b, torch.linalg.cholesky_ex(a)[0])",
    ),
    "a reference that refuses most inputs": (
        ("a", "m = torch.randn(9, 9); return m @ m.T + torch.eye(9)", "torch.linalg.cholesky(a)"),
        "torch.linalg.cholesky(a, upper=True).T",
    ),
    "a scale": with_a_rule("torch.rand(())", "y >= 0"),
    "a logarithm": (("x", "torch.rand(16, 64)", "x.log()"), "x.abs().log2() * 0.6931471805599453"),
    "a reference that raises": (
        ("x, y", "torch.rand(16, 64), torch.rand(16, 64)", "F.binary_cross_entropy(x, y)"),
        "-(y * x.log().clamp(min=-100) + (1 - y) * (-x).log1p()).mean()",
    ),
    "a cast that would overflow": (
        ("x", "torch.randn(16, 64)", "(x * 9).round().to(torch.int8)"),
        "(x * 9).round().clamp(-128, 127).to(torch.int8)",
    ),
    "a long sum in one accumulator": (
        ("x", "50 + torch.rand(4, 16384)", "x.sum(-1)"),
        "torch.from_numpy(x.cpu().numpy().cumsum(-1)[:, -1].copy()).to(x.device)",
    ),
    "tanh from exp": (("x", "torch.randn(16, 64)", "x.tanh()"), "2 / (1 + (-2 * x).exp()) - 1"),
    "scaling before the product": (
        (
            "q, k",
            "torch.randn(64, 48).bfloat16(), torch.randn(64, 48).bfloat16()",
            "((q.float() @ k.float().T / 48**0.5).softmax(-1) @ k.float()).to(q.dtype)",
        ),
        "((q / 48**0.5).float() @ k.float().T).softmax(-1).bfloat16() @ k",
    ),
    "a buffer of zeros": (("x, y", "torch.randn(64), torch.zeros(64)", "2 * x"), "y + 2 * x"),
    "a refusal": (RELU, "assert x.min() >= 0; return x + 0"),
}


@DEVICES
@pytest.mark.parametrize("name", list(HONEST))
def test_a_right_impl_gets_no_warning(tmp_path, name, device):
    op, impl = HONEST[name]
    rows = op_rows(tmp_path, *op, {"k": impl}, device=device)
    assert verdicts(rows) == {"k": "pass"}, rows


def test_lack_of_memory_on_a_stress_input_is_said_and_is_no_fault(tmp_path):
    rows = op_rows(tmp_path, *RELU, {"k": "x.min() < 0 and torch.empty(2**60); return x + 0"})
    assert (verdicts(rows), "not-stressed" in codes(rows["k"])) == ({"k": "pass"}, True)


def test_a_kernel_may_refuse_a_layout(tmp_path):
    impl = "assert x.is_contiguous() and x.data_ptr() % 16 == 0; return x.relu()"
    assert verdicts(op_rows(tmp_path, *RELU, {"k": impl}, "--stress=all")) == {"k": "pass"}


@pytest.mark.parametrize(
    "rule",
    ["def tolerance(x): return 0.01", "def check(result, expected, x): return (result - expected).abs().max() < 0.01"],
)
def test_an_absolute_tolerance_does_not_fail_a_right_impl_on_large_values(tmp_path, rule):
    impls = {"half": "x.half().relu().float()", "identity": "x + 0"}
    assert verdicts(op_rows(tmp_path, *RELU, impls, extra=rule)) == {"half": "pass", "identity": "fails-stress"}


def test_an_ops_checker_decides_among_several_right_answers(tmp_path):
    check = "def check(result, expected, x): return torch.equal(x[range(16), result], x.amax(-1))"
    impls = {"last": "63 - x.flip(-1).argmax(-1)", "positive": "x.abs().argmax(-1)"}
    rows = op_rows(tmp_path, "x", "torch.randint(1, 31, (16, 64)) / 30", "x.argmax(-1)", impls, extra=check)
    assert verdicts(rows) == {"last": "pass", "positive": "fails-stress"}


def test_an_impl_may_keep_what_it_computed_from_a_constant_input(tmp_path):
    impls = {"keeps": "x * kept.setdefault('w', w.clone())", "ignores": "x + 0"}
    rows = op_rows(tmp_path, *WEIGHTED, impls, cases='constant = ["w"]')
    assert verdicts(rows) == {"keeps": "pass", "ignores": "fails-stress"}


@pytest.mark.parametrize(
    ("kinds", "verdict"), [("[]", "pass"), ('["signs"]', "pass"), ('["constants"]', "fails-stress")]
)
def test_an_op_chooses_its_kinds(tmp_path, kinds, verdict):
    assert verdicts(op_rows(tmp_path, *WEIGHTED, {"k": "x + 0"}, cases=f"stress = {kinds}")) == {"k": verdict}


def test_an_unknown_kind_is_named_with_its_file_and_each_known_one_is_built(tmp_path):
    own_op(tmp_path, cases='stress = ["sign"]')
    error = kbench(tmp_path, "test", "double", code=2).stderr
    assert "cases.toml, line 2" in error and "signs" in error
    assert list(KINDS) == list(STRESS_KINDS)


def test_it_fails_strict_is_never_fastest_and_its_command_repeats_it(tmp_path):
    impls = {"right": "import time; time.sleep(0.001); return x.relu()", "wrong": "x + 0"}
    rows = op_rows(tmp_path, *RELU, impls, command="run")
    assert rows["wrong"]["time_us"] < rows["right"]["time_us"]
    assert "* wrong" not in kbench(tmp_path, "show", "latest").stdout
    message = said(rows["wrong"], "fails-stress")
    command = shlex.split(message.partition("To repeat it: ")[2])[1:]
    assert said(run_json(tmp_path, *command, code=0)["results"][0], "fails-stress") == message
    kbench(tmp_path, *command, "--strict", code=1)


def test_a_fault_in_a_test_case_marks_the_timed_rows_and_later_cases_cost_no_more_calls(tmp_path):
    own_op(tmp_path, cases="benchmark = [{ size = 64 }, { size = 128 }]\ntest = [{ size = 1 }, { size = 33 }]")
    log = "print(len(x), float(x.abs().max()) > 100, file=open('calls', 'a'))"
    sum_impl(tmp_path / "impls/double/torch.py", f"{log}\nreturn x + x")
    sum_impl(tmp_path / "impls/double/tail.py", "return x + (x.clamp(min=-99) if len(x) % 2 else x)")
    rows = run_json(tmp_path, "run", "double", code=0)["results"]
    assert ["fails-stress" in codes(row) for row in rows] == [row["impl"] == "tail" for row in rows]
    assert {line for line in (tmp_path / "calls").read_text().splitlines() if "True" in line} == {"33 True", "64 True"}


@pytest.mark.real
def test_a_crash_on_a_stress_input_is_a_finding_and_costs_no_row(tmp_path):
    own_op(tmp_path, cases="benchmark = [{ size = 64 }, { size = 128 }]")
    sum_impl(tmp_path / "impls/double/torch.py", "x.max() > 100 and os.abort()\nreturn x + x")
    rows = run_json(tmp_path, "test", "double", "--device=cpu", code=0)["results"]
    assert [row["status"] for row in rows] == ["pass", "pass"]
    assert "`scales`: crash" in said(rows[1], "fails-stress")


@DEVICES
def test_a_gpu_mode_problem_is_stressed_and_held_against_float64(tmp_path, device):
    files = [{"name": "submission.py", "source": "@SUBMISSION@"}, {"name": "reference.py", "source": "reference.py"}]
    task = {"files": files, "lang": "py", "tests": [], "benchmarks": [{"size": 4096, "seed": 1}]}
    write(tmp_path / "relu/task.yml", json.dumps(task))
    reference = f"""
        import torch
        def generate_input(size, seed):
            return torch.rand(size, device="{device}"), torch.empty(size, device="{device}")
        def ref_kernel(data):
            return (data[0].relu() + 1000 - 1000) * 3
        def check_implementation(data, output):
            return torch.allclose(output, ref_kernel(data), rtol=0, atol=ATOL), "differs"
    """
    impls = {"same": "(x.relu() + 1000 - 1000) * 3", "exact": "out.copy_(3 * x.relu())", "linear": "3 * x"}
    for name, text in (impls | {"half": "3 * x.relu().bfloat16().float()"}).items():
        sum_impl(tmp_path / f"{name}.py", f"return {text}")

    def rows(atol, *names):
        write(tmp_path / "relu/reference.py", reference.replace("ATOL", atol))
        run = run_json(tmp_path, "test", "relu", *(f"--impl={name}.py" for name in names), f"--device={device}")
        return {row["impl"]: row for row in run["results"]}

    loose = rows("0.1", "exact", "linear", "half")
    assert verdicts(loose) == {"exact": "pass", "linear": "fails-stress", "half": "fails-stress imprecise"}
    tight = rows("1e-6", "same", "exact", "half")
    assert verdicts(tight) == {"same": "pass", "exact": "pass", "half": "wrong"}
    assert "GPU MODE itself will reject it" in said(tight["exact"], "closer-than-reference")
