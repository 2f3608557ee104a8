"""What an op of the user's may be: few files, many kinds of argument and result, and a tolerance that is derived."""

import shutil

import pytest
import torch
from harness import ROOT, codes, kbench, run_json, write

from kbench.errors import UserError
from kbench.numerics import compare, nested
from kbench.problems.formats import load_op
from kbench.workflows.test.fuzz import draw_cases

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]

# op.py, cases.toml, and each impl's body with its status and a part of its message.
OPS = {
    "least": (
        """
        def generate(size=2**12):
            return torch.randn(size)
        def reference(x):
            return x.float().sum()
        """,
        None,
        {
            "in_blocks": ("return sum(part.sum() for part in data[0].split(64))", "pass", ""),
            "in_half": ("return data[0].half().sum().float()", "wrong", "the result is off"),
            "in_double": ("return data[0].double().sum()", "wrong", "returned float64, expected float32"),
        },
    ),
    "norm": (
        """
        def generate(rows, dtype, centred, *, rng):
            x = torch.randn(rows, 512, generator=rng, device=rng.device).to(dtype)[:, 8::2]
            weight = torch.rand(252, generator=rng, device=rng.device).to(dtype).expand(rows, 252)
            return x, weight, float(torch.rand(1, generator=rng, device=rng.device)), centred
        def reference(x, weight, eps, centred):
            wide = x.float() - x.float().mean(-1, keepdim=True) * centred
            scale = (wide.square().mean(-1) + eps).rsqrt()
            return (wide * scale[:, None] * weight).to(x.dtype), scale
        def work(rows, dtype):
            return {"bytes": rows * dtype.itemsize}
        """,
        """
        constant = ["weight"]
        benchmark = [{ rows = 33, dtype = "bfloat16", centred = true }, { rows = 9, dtype = "fp16", centred = false }]
        """,
        {
            "rounds_often": (
                """
                x, weight, eps, centred = data
                assert (x.stride(), x.storage_offset(), weight.stride()) == ((512, 2), 8, (0, 1))
                assert kept.setdefault(x.dtype, weight) is weight
                wide = x.float() - x.float().mean(-1, keepdim=True) if centred else x.float()
                scale = (wide.square().mean(-1) + eps).rsqrt()
                return [(wide * scale[:, None]).to(x.dtype) * weight, scale]
                """,
                "pass",
                "",
            ),
            "first_off": ("y, scale = ref_kernel(data); return y * 1.06, scale", "wrong", "result[0]: "),
            "nearly": ("y, scale = ref_kernel(data); return y, scale * 1.0001", "wrong", "raise TOLERANCE_FACTOR"),
            "one_only": ("return ref_kernel(data)[0]", "wrong", "returned a tensor, not a tuple of 2 tensors"),
        },
    ),
    "axpy": (
        """
        def generate(size=100):
            return torch.randn(size), torch.randint(9, (size,), dtype=torch.int32)
        def reference(y, x):
            y.add_(x)
            x.zero_()
        TOLERANCE_FACTOR = 3
        """,
        'in_place = ["y"]',
        {
            "nearly": ("data[0].add_(data[1]).mul_(1.00008)", "pass", ""),
            "by_reference": ("ref_kernel(data)", "pass", ""),
            "a_copy": ("return data[0] + data[1]", "wrong", "its input y: "),
            "both": ("data[0].add_(data[1]); data[1].zero_()", "wrong", "overwrote its input x"),
        },
    ),
    "quantise": (
        """
        def generate(size=4096):
            buffers = torch.empty(size, dtype=torch.float8_e4m3fn), torch.empty((), dtype=torch.int64)
            return torch.randn(size).to(torch.float8_e5m2), torch.randn(size), *buffers
        def reference(a, b):
            return a * b, (a > 0).sum()
        """,
        None,
        {
            "right": ("a, b, out, _ = data; return out.copy_(a.float() * b), (a.float() > 0).sum()", "pass", ""),
            "unwritten": ("return data[2], (data[0].float() > 0).sum()", "wrong", "what the buffer held before"),
            "coarser": (
                "a, b, out, _ = data; return out.copy_(a.float() * b * 1.2), (a.float() > 0).sum()",
                "wrong",
                "result[0]: ",
            ),
        },
    ),
    "gradient": (
        """
        def generate():
            return torch.randn(8, 64, dtype=torch.complex64, requires_grad=True)
        def reference(x):
            return {"x": torch.autograd.grad((x * x).real.sum(), x)[0]}
        """,
        None,
        {"by_hand": ("return {'x': (2 * data[0].detach()).conj()}", "pass", "")},
    ),
    "largest": (
        """
        def generate(size=300):
            return torch.randint(50, (size,))
        def reference(x):
            return x.topk(20).indices
        def check(result, expected, x):
            assert len(result.unique()) == 20, "an index is there twice"
            return torch.equal(x[result].sort().values, x[expected].sort().values)
        """,
        None,
        {
            "other_ties": ("return data[0].sort(stable=True).indices[-20:]", "pass", ""),
            "smallest": ("return data[0].argsort()[:20]", "wrong", "the op's check() rejects it"),
            "twice": ("return data[0].argmax().repeat(20)", "wrong", "line 7: AssertionError: an index is there twice"),
        },
    ),
}


def write_op(folder, name, source, cases=None):
    path = write(folder / f"suites/{name}/op.py", source)
    path.write_text(f"import torch\n{path.read_text()}")
    if cases:
        write(folder / f"suites/{name}/cases.toml", cases)


def write_impl(path, body):
    lines = "".join(f"    {line}" for line in write(path, body).read_text().splitlines(keepends=True))
    path.write_text(f"import torch\nfrom reference import ref_kernel\nkept = {{}}\ndef custom_kernel(data):\n{lines}")
    with path.open("a") as file:
        file.write("\ndef supports_case(case): return isinstance(case.get('dtype', torch.half), torch.dtype)")


@pytest.mark.parametrize("device", DEVICES)
def test_ops_of_every_kind_pass_right_impls_and_fail_wrong_ones(tmp_path, device):
    for op, (source, cases, impls) in OPS.items():
        write_op(tmp_path, op, source, cases)
        for name, (body, _, _) in impls.items():
            write_impl(tmp_path / f"impls/{op}/{name}.py", body)
    results = run_json(tmp_path, "run", *OPS, "--device", device, "--seed=1", code=1)["results"]
    assert len(results) == sum(len(impls) for _, _, impls in OPS.values()) + len(OPS["norm"][2])
    for result in results:
        _, status, said = OPS[result["op"]][2][result["impl"]]
        assert (result["status"], said in (result["message"] or "")) == (status, True), result["message"]
        if status == "pass":
            derived = {"derived-tolerance"} if result["op"] != "largest" else set()
            assert codes(result) - {"noisy", "throttled", "gpu-shared", "host-sync"} == derived, result["findings"]
    norm = next(result for result in results if result["op"] == "norm")
    assert (norm["case"], norm["method"]["constant"]) == ({"rows": 33, "dtype": "bf16", "centred": "true"}, ["weight"])


@pytest.mark.parametrize("device", DEVICES)
def test_the_manuals_example_passes(tmp_path, device):
    shutil.copytree(ROOT / "docs/examples/rmsnorm", tmp_path, dirs_exist_ok=True)
    results = run_json(tmp_path, "test", "rmsnorm", "--strict", "--device", device, code=0)["results"]
    passing = {result["impl"] for result in results if result["status"] == "pass"}
    assert passing == ({"torch", "fused"} if device == "cuda" else {"torch"})


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("def reference(x):\n    x.add_(1)", "not NoneType. If it works in place, list that input under `in_place`"),
        ("def generate(): return torch.eye(2).to_sparse()\ndef reference(x): ...", "an input is a sparse tensor"),
        ("def reference(x):\n    return x\ndef check(a, b, x):\n    return typo", "op.py, line 6: NameError"),
    ],
)
def test_a_fault_in_the_op_is_not_blamed_on_the_impl(tmp_path, source, said):
    write_op(tmp_path, "own", f"def generate(): return torch.randn(9)\n{source}")
    write_impl(tmp_path / "impls/own/same.py", "return data[0] + 0")
    assert said in kbench(tmp_path, "test", "own", "--device=cpu", code=2).stderr


@pytest.mark.parametrize(
    ("cases", "said"),
    [
        (None, "op.py: generate() takes size. Give it a default"),
        ("benchmark = [{ sise = 3 }]", "line 1: unknown argument of generate() 'sise'. Did you mean size?"),
        ("benchmark = [{ size = 3 }, { size = 'big' }]", "line 1: size=big is not a number"),
        ("benchmark = [{ size = { a = 3 } }]", "line 1: size must be a number, a list, a word, true or false"),
        ("benchmark = [{ size = 3, dtype = 'fp61' }]", "unknown dtype 'fp61'"),
        (
            "[params]\nsize = { default = 3, choices = [4, 5] }",
            "line 2: size=3 (its default) is none of its choices: 4, 5",
        ),
        ("constant = ['y']\n[params]\nsize = 3", "line 1: unknown input 'y'"),
        ("grad = ['y']\n[params]\nsize = 3", "line 1: unknown input 'y'"),
    ],
)
def test_what_cannot_be_inferred_gets_one_message(tmp_path, monkeypatch, cases, said):
    monkeypatch.chdir(tmp_path)
    write_op(tmp_path, "own", "def generate(size, dtype=torch.half): ...\ndef reference(x, eps=1): ...", cases)
    with pytest.raises(UserError) as raised:
        load_op("own")
    assert said in str(raised.value)


def test_fuzzing_keeps_to_a_parameters_choices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    params = "size = 99\neps = 1e-6\ncausal = true\nhead = { default = 64, choices = [64, 128] }"
    dtype = "dtype = { default = 'half', choices = ['fp16', 'bfloat16'] }"
    write_op(tmp_path, "own", "def reference(x): ...", f"[params]\n{params}\n{dtype}")
    cases = draw_cases(load_op("own"), 60, 0)
    drawn = [{case[name] for case in cases} for name in ("head", "dtype", "causal")]
    assert drawn == [{64, 128}, {"fp16", "bf16"}, {"true", "false"}]
    assert {case["dtype"] for case in draw_cases(load_op("own"), 20, 0, cases[:1])} == {cases[0]["dtype"]}


def test_copies_keep_shared_storage_and_rewriting_counts_as_a_change():
    whole = torch.arange(12.0).view(3, 4)
    layer = torch.nn.Linear(2, 2)
    copy = nested.copied({"views": (whole[:, :2], whole.T), "layer": layer, "max": whole.max(0)})
    assert copy["max"].indices.tolist() == [2] * 4
    copy["views"][0].zero_()
    assert copy["views"][1][:2].sum() == 0 and whole[:, :2].sum() > 0
    assert torch.equal(copy["layer"](torch.ones(2)), layer(torch.ones(2))) and copy["layer"].bias is not layer.bias
    version = copy["views"][0]._version
    nested.overwrite(copy["views"], (whole[:, :2], whole.T))
    assert copy["views"][0]._version > version and torch.equal(copy["views"][1], whole.T)


def test_an_output_judged_in_pieces_gets_the_same_verdict(monkeypatch):
    expected = compare.Expected(torch.randn(3, 5, 7, dtype=torch.float64), 1e-3, torch.float32, 1e-3)
    output = expected.values.float()
    output[2, 3, 1:5] += torch.tensor([1, 9, 1, 1])
    whole = compare.judge(output, expected)
    monkeypatch.setattr("kbench.numerics.pieces.PIECE_ELEMENTS", 4)
    assert compare.judge(output, expected) == whole
    assert "Worst at [2, 3, 2]" in whole.problem
