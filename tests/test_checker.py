"""The checker is itself checked: the references, the tolerances, and what a run says of a weak op."""

import pytest
import torch
from harness import codes, kbench, own_op, run_json, saved_runs, write
from zoo import ARGUMENTS

from kbench.catalog.ops import load_op
from kbench.runner.plan import source
from kbench.worker.definition import Answer, load_definition
from kbench.worker.judge import judge

TRUE_ANSWERS = {
    "conv2d": "torch.conv2d(x.double(), w.double()).float()",
    "histogram": "torch.bincount(x, minlength=256)",
    "vectorsum": "x.double().sum().float()",
}
DUMMIES = {
    "zeros": "return torch.zeros_like(answer(*data))",
    "stale": "return kept.setdefault(str([item.shape for item in data]), answer(*data))",
    "dropped_tail": "x = data[0].clone(); x.view(-1)[-1] = x.view(-1)[-1] == 0; return answer(x, *data[1:])",
    "fp16": "return answer(*(item.half().float() for item in data))",
    "bf16": "return answer(*(item.bfloat16().float() for item in data))",
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("op", list(TRUE_ANSWERS))
def test_dummies_fail_every_case_of_every_built_in_op(tmp_path, op, device):
    dummies = {name: body for name, body in DUMMIES.items() if op != "histogram" or "16" not in name}
    for name, body in {"true": "return answer(*data)", **dummies}.items():
        head = f"import torch\nkept = {{}}\ndef answer({ARGUMENTS[op]}): return {TRUE_ANSWERS[op]}"
        write(tmp_path / f"{name}.py", f"{head}\ndef custom_kernel(data):\n    {body}")
    impls = [f"--impl={name}.py" for name in ("true", *dummies)]
    # The largest case has the widest tolerance. On a GPU test_impls.py has each other case audited, under --strict.
    flags = ["--device", device, "--seed", "7", *["--case=last"] * (device == "cuda")]
    results = run_json(tmp_path, "test", op, *impls, *flags, code=1)["results"]
    assert {(each["impl"], each["status"]) for each in results} == {("true", "pass"), *((n, "wrong") for n in dummies)}
    assert not any(codes(result) for result in results)


@pytest.mark.parametrize("case", load_op("conv2d").test, ids=str)
def test_the_conv2d_reference_is_the_direct_float64_convolution(case):
    op = load_definition(source(load_op("conv2d")))
    x, w, _ = data = op.generate(case, torch.Generator().manual_seed(0))
    torch.testing.assert_close(op.answer(data).values, torch.conv2d(x.double(), w.double()), atol=1e-11, rtol=0)


@pytest.mark.parametrize("size", [1, 3, 100, 1025, 3_000_000])
def test_the_exact_sum_is_exact_in_fp32_even_one_by_one(size):
    op = load_definition(source(load_op("vectorsum")))
    x, _ = op.generate({"size": size}, torch.Generator().manual_seed(size), exact=True)
    assert x.numpy().cumsum(dtype="float32")[-1] == x.double().sum()


def test_an_op_whose_tolerance_passes_dummies_is_called_weak(tmp_path):
    own_op(tmp_path, "loose", tolerance="100")
    own_op(tmp_path, "half", tolerance="0.01 * x.abs() + 1e-6")
    own_op(tmp_path, "tight")
    done = kbench(tmp_path, "run", "loose", "half", "tight", "--device=cpu", code=0)
    loose, half, tight = (
        [finding["message"] for finding in result["findings"] if finding["code"] == "weak-op"]
        for result in saved_runs(tmp_path)[0]["results"]
    )
    assert all(dummy in loose[0] for dummy in ("zeros", "other inputs", "the input itself", "dropped last"))
    assert "it passes half-precision inputs." in half[0]
    assert tight == []
    assert "loose: weak-op" in done.stdout


def verdict(output, expected, limit=0.0):
    return judge(output, Answer(expected, torch.tensor(limit, dtype=torch.float64).expand_as(expected), output.dtype))


@pytest.mark.parametrize(
    ("where", "said"),
    [
        (..., "everywhere"),
        ((1,), "the last batch item"),
        ((..., slice(0, 2)), "the first 2 columns"),
        ((..., slice(1, None, 2), slice(None)), "one row in every 2"),
        ((slice(None), 1, -1), "channel 1 and the last row: [:, 1, 7, :]"),
    ],
)
def test_the_message_says_where_the_errors_lie(where, said):
    output = torch.zeros(2, 3, 8, 8)
    output[where] = 1
    assert said in verdict(output, torch.zeros(2, 3, 8, 8, dtype=torch.float64)).problem


def test_nan_and_inf_pass_only_where_the_reference_has_them():
    special = torch.tensor([float("nan"), float("inf"), -float("inf"), 1.0])
    assert verdict(special, special.double(), 1e9).problem is None
    for shift in (1, 2, 3):
        assert "4 of 4" in verdict(special.roll(shift), special.double(), 1e9).problem
    assert verdict(torch.ones(2), torch.zeros(2).double(), float("nan")).problem


def test_large_integers_are_compared_exactly():
    assert verdict(torch.tensor([2**60 + 1]), torch.tensor([2**60])).problem
