"""The checker is itself checked: the references, the tolerances, and what a run says of a weak op."""

import textwrap
import tracemalloc

import pytest
import torch
from harness import codes, kbench, own_op, run_json, saved_runs, write

from kbench.numerics.compare import Expected, judge
from kbench.numerics.outcome import Outcome
from kbench.problems.formats import load_op, load_problem
from kbench.problems.interface import Draw

TIED = "torch.cat([x[:-1], x[-1:, :1].expand(1, size)])"
TRUE_ANSWERS = {
    "conv2d": "torch.conv2d(x.double(), w.double()).float()",
    "histogram": "torch.bincount(x, minlength=256)",
    "vectorsum": "x.double().sum().float()",
    "vectoradd": "(a.double() + b.double()).half()",
    "grayscale": "(x.double() * x.new_tensor([0.2989, 0.5870, 0.1140], dtype=torch.float64)).sum(-1).float()",
    "matmul": "(a.double() @ b.double()).half()",
    "prefixsum": "x.double().cumsum(0).float()",
    "sort": "x.sort().values",
}
# Rounding to these changes nothing in the op's inputs.
HARMLESS = {"histogram": {"fp16", "bf16"}, "vectoradd": {"fp16"}, "matmul": {"fp16"}}
DUMMIES = {
    "zeros": "return torch.zeros_like(answer(*data))",
    "stale": "return kept.setdefault(str([item.shape for item in data]), answer(*data))",
    "dropped_tail": "x = data[0].clone(); x.view(-1)[-1] = x.view(-1)[-1] == 0; return answer(x, *data[1:])",
    "fp16": "return answer(*(item.half().float() for item in data))",
    "bf16": "return answer(*(item.bfloat16().float() for item in data))",
}


def accepts(op, data, output, exact=False):
    return op.answer(Draw(data, {}, 0, exact)).judge(Outcome(output), explain=False).problem is None


def dummies_of(op):
    return {name: body for name, body in DUMMIES.items() if name not in HARMLESS.get(op, ())}


def impl_text(op, body):
    head = f"import torch\nkept = {{}}\ndef answer({', '.join(load_op(op).inputs)}, out): return {TRUE_ANSWERS[op]}"
    return f"{head}\ndef custom_kernel(data):\n    {body}"


@pytest.mark.parametrize("name", list(TRUE_ANSWERS))
def test_dummies_fail_every_small_case_of_every_built_in_op(name):
    listed, rng = load_op(name), torch.Generator().manual_seed(7)
    op = load_problem(listed.source())
    for case in (*listed.test, *listed.cpu):
        draws = [(op.generate(case, rng, exact=exact), exact) for exact in (False, False, op.has_exact_inputs)]
        for dummy, body in {"true": "return answer(*data)", **dummies_of(name)}.items():
            exec(impl_text(name, body), impl := {})
            passes = all(accepts(op, data, impl["custom_kernel"](data), exact) for data, exact in draws)
            assert passes == (dummy == "true"), (dummy, case)


@pytest.mark.parametrize(
    ("op", "device"),
    [
        # A process for each dummy is slow, so the test above stands in for the other ops.
        *((op, "cpu") for op in ("conv2d", "histogram", "vectorsum")),
        *(pytest.param(op, "cuda", marks=pytest.mark.gpu) for op in TRUE_ANSWERS),
    ],
)
def test_a_run_calls_the_dummies_wrong(tmp_path, op, device):
    dummies = dummies_of(op)
    for name, body in {"true": "return answer(*data)", **dummies}.items():
        write(tmp_path / f"{name}.py", impl_text(op, body))
    impls = [f"--impl={name}.py" for name in ("true", *dummies)]
    # The largest case has the widest tolerance. On a GPU test_impls.py has each other case audited, under --strict.
    flags = ["--device", device, "--seed", "7", *["--case=last"] * (device == "cuda")]
    results = run_json(tmp_path, "test", op, *impls, *flags, code=1)["results"]
    assert {(each["impl"], each["status"]) for each in results} == {("true", "pass"), *((n, "wrong") for n in dummies)}
    assert not any(codes(result) for result in results)


@pytest.mark.parametrize("case", load_op("conv2d").test, ids=str)
def test_the_conv2d_reference_is_the_direct_float64_convolution(case):
    op = load_problem(load_op("conv2d").source())
    x, w, _ = data = op.generate(case, torch.Generator().manual_seed(0))
    exact = op.answer(Draw(data, case, 0)).exact.returned
    torch.testing.assert_close(exact, torch.conv2d(x.double(), w.double()), atol=1e-11, rtol=0)


@pytest.mark.parametrize("size", [1, 3, 100, 1025, 3_000_000])
def test_the_exact_sum_is_exact_in_fp32_even_one_by_one(size):
    op = load_problem(load_op("vectorsum").source())
    x, _ = op.generate({"size": size}, torch.Generator().manual_seed(size), exact=True)
    assert x.numpy().cumsum(dtype="float32")[-1] == x.double().sum()


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("size", [2, 100, 3_000_000])
def test_a_scan_that_adds_one_by_one_passes(size, exact):
    op = load_problem(load_op("prefixsum").source())
    data = op.generate({"size": size}, torch.Generator().manual_seed(size), exact=exact)
    assert accepts(op, data, torch.from_numpy(data[0].numpy().cumsum(dtype="float32")), exact)


def test_a_product_may_round_its_halves_to_fp16_but_not_every_step():
    op = load_problem(load_op("matmul").source())
    a, b, _ = data = op.generate({"m": 32, "n": 32, "k": 4096}, torch.Generator().manual_seed(0))
    for depth, passes in [(2048, True), (16, False)]:
        pieces = (x.float() @ y.float() for x, y in zip(a.split(depth, 1), b.split(depth), strict=True))
        assert accepts(op, data, sum(piece.half() for piece in pieces)) == passes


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


@pytest.mark.parametrize(
    ("values", "indices", "passes", "weak"),
    [
        ("x", "x.argmax(1)", "result[:-1].equal(expected[:-1])", True),
        ("x", "x.argsort(1) + 100", "result[:-1].equal(expected[:-1])", True),
        ("x", "x.argmax(1)", "x.gather(1, result[:, None]).equal(x.amax(1, True))", False),
        (TIED, "999 - x.flip(1).argmax(1)", "x.gather(1, result[:, None]).equal(x.amax(1, True))", False),
        (TIED, "999 - x.flip(1).argmax(1, True)", "x.gather(1, result).equal(x.amax(1, True))", False),
    ],
)
def test_a_check_may_pass_other_indices_only_where_they_select_equal_values(tmp_path, values, indices, passes, weak):
    source = f"""
        import torch
        def generate(size, *, rng):
            x = torch.randn(40, size, generator=rng)
            return ({values},)
        def reference(x):
            return {indices}
        def check(result, expected, x):
            return None if {passes} else "other indices"
    """
    own_op(tmp_path, "pick")
    write(tmp_path / "suites/pick/op.py", textwrap.dedent(source))
    write(tmp_path / "impls/pick/torch.py", f"def custom_kernel(data):\n    (x,) = data\n    return {indices}\n")
    (row,) = run_json(tmp_path, "test", "pick", "--device=cpu", "--seed=1", "--stress=off", code=0)["results"]
    messages = [finding["message"] for finding in row["findings"] if finding["code"] == "weak-op"]
    assert ["a dropped last output element" in message for message in messages] == [True] * weak


def test_a_dummy_that_passes_a_tiny_case_by_chance_does_not_make_the_op_weak(tmp_path):
    # Zeros pass about three draws in four, so some of these cases pass eight in a row.
    cases = ", ".join(f"{{ size = {size} }}" for size in range(1, 31))
    chance = "def generate(size, *, rng):\n    return torch.randn(1, generator=rng), torch.empty(1)"
    own_op(tmp_path, "lucky", "torch.where(x.abs() < 1.15, 2.1, 1e-6) * x.abs()", chance, f"benchmark = [{cases}]")
    results = run_json(tmp_path, "test", "lucky", "--device=cpu", "--seed=7", "--seeds=1", code=0)["results"]
    messages = [finding["message"] for result in results for finding in result["findings"]]
    assert len(results) == 30
    assert not any("zeros" in message for message in messages)


def verdict(output, expected, limit=0.0):
    return judge(output, Expected(expected, limit, output.dtype))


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


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("where", "said"),
    [
        (slice(1, None), "in a tail of 999,999 elements"),
        (slice(5, -5), "elements 5 to 999994: [5:999995]"),
        (slice(1, None, 3), "one element in every 3: [1::3]"),
        (slice(1, -9, 3), "spread over the whole output"),
        (slice(7, 400_000, 2), "elements 7 to 399999: [7:400000]"),
        ([3, 9, 70], "elements 3, 9, 70: [[3, 9, 70]]"),
    ],
)
def test_errors_in_a_long_vector_are_placed_without_a_python_object_for_each(device, where, said):
    output = torch.zeros(1_000_000, device=device)
    output[where] = 1
    tracemalloc.start()
    try:
        problem, (_, peak) = verdict(output, torch.zeros_like(output)).problem, tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert said in problem
    assert peak < len(output)


def test_nan_and_inf_pass_only_where_the_reference_has_them():
    special = torch.tensor([float("nan"), float("inf"), -float("inf"), 1.0])
    assert verdict(special, special.double(), 1e9).problem is None
    for shift in (1, 2, 3):
        assert "4 of 4" in verdict(special.roll(shift), special.double(), 1e9).problem
    assert verdict(torch.ones(2), torch.zeros(2).double(), float("nan")).problem


def test_large_integers_are_compared_exactly():
    assert verdict(torch.tensor([2**60 + 1]), torch.tensor([2**60])).problem
