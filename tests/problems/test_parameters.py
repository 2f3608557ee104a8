"""Parameters that are lists or multiples, and work that is counted from the inputs."""

import json

import pytest
import torch
from harness import codes, kbench, run_json, write

OP = """
    import torch
    def generate(lens=(3, 5), cols=16):
        assert type(lens[0]) is int
        return torch.randn(sum(lens), cols), torch.tensor(lens)
    def reference(x, counts):
        return 2 * x
    def work(x, counts, cols):
        return {"bytes": 2 * x.nbytes, "flops": counts.sum() * cols}
"""
PARAMS = """
    benchmark = [{}]
    test = [{ lens = [1, 2, 40], cols = 208 }]
    [params]
    lens = { default = [3, 5], max = 64 }
    cols = { default = 16, multiple_of = 16 }
"""


def op(folder, cases=PARAMS, source=OP, body="x + x"):
    write(folder / "suites/ragged/op.py", source)
    write(folder / "suites/ragged/cases.toml", cases)
    write(folder / "impls/ragged/mine.py", f"def custom_kernel(data):\n    x, counts = data\n    return {body}")


def results(folder, *words, code=0):
    return run_json(folder, "test", "ragged", "--stress=off", "--seeds=1", *words, code=code)["results"]


@pytest.mark.parametrize("cases", [PARAMS, "benchmark = [{ lens = [7] }]", "[params]\nlens = [1]\ncols = 16"])
def test_a_list_has_one_spelling_and_work_sees_the_inputs(tmp_path, cases):
    op(tmp_path, cases)
    (row,) = results(
        tmp_path, "--case=lens=[8, 2^4],cols=32", "--case=cols=32 lens=8,16", "--case=lens=(8,16,);cols=32"
    )
    assert row["case"] == {"lens": "[8,16]", "cols": 32}
    assert (row["work_bytes"], row["work_flops"]) == (2 * 4 * 24 * 32, 24 * 32)
    assert "a list, each" in kbench(tmp_path, "list", "ragged").stdout


def test_a_list_among_the_defaults_stays_out_of_the_case_until_one_gives_it(tmp_path):
    op(tmp_path, "benchmark = [{ cols = 4 }]")
    assert [row["case"] for row in results(tmp_path)] == [{"cols": 4}]


def test_sweeps_keep_to_multiples_and_take_lists(tmp_path):
    op(tmp_path)
    assert [row["case"]["cols"] for row in results(tmp_path, "--sweep=cols=10..100:+30")] == [16, 32, 64, 96]
    assert [row["case"]["lens"] for row in results(tmp_path, "--sweep=lens=[1,2],[3]")] == ["[1,2]", "[3]"]


def test_fuzzing_and_shrinking_keep_to_them(tmp_path):
    op(tmp_path)
    cases = [row["case"] for row in results(tmp_path, "--fuzz=20", "--seed=1")]
    lens = [json.loads(case["lens"]) for case in cases]
    assert {case["cols"] % 16 for case in cases} == {0} and len({case["cols"] for case in cases}) > 4
    assert set(map(len, lens)) == {2, 3} and 40 < max(map(max, lens)) <= 64
    op(tmp_path, body="x + x * (x.shape[1] in (16, 208) or counts.max() < 5)")
    smallest = results(tmp_path, "--fuzz=20", "--seed=1", code=1)[-1]["case"]
    assert (smallest["cols"], max(json.loads(smallest["lens"]))) == (32, 5)


@pytest.mark.parametrize(
    ("cases", "flag", "words"),
    [
        (PARAMS, "--case=cols=24", "cols=24 is not a multiple of 16"),
        (PARAMS, "--case=lens=[1,65]", "65 in lens is out of range"),
        (PARAMS, "--case=lens=[]", "needs at least one number"),
        (PARAMS, "--sweep=cols=17..30", "no multiple of 16"),
        ("[params]\ncols = { default = 1.5, multiple_of = 2 }", "--case=0", "line 2: cols takes no whole numbers"),
        ("[params]\ncols = { default = 8, multiple_of = 0 }", "--case=0", "line 2: 'multiple_of'"),
        ("[params]\nlens = ['a']", "--case=0", "line 2: lens=a is not a number"),
        ("[params]\nlens = []", "--case=0", "line 2: lens is a list"),
        ("test = [{ lens = [[1]] }]", "--case=0", "is not a number"),
        ("test = [{ cols = [1] }]", "--case=0", "is not a number"),
    ],
)
def test_a_bad_value_is_named(tmp_path, cases, flag, words):
    op(tmp_path, cases)
    assert words in kbench(tmp_path, "test", "ragged", flag, code=2).stderr


def test_work_that_varies_is_a_usual_call_s_and_makes_no_time_impossible(tmp_path):
    source = OP.replace("torch.tensor(lens)", "torch.randint(1, 101, (1,))").replace("2 * x.nbytes", "counts * 10**9")
    op(tmp_path, source=source)
    (row,) = run_json(tmp_path, "run", "ragged", "--stress=off", "--seed=1", "--device=cuda", code=0)["results"]
    assert 20e9 < row["work_bytes"] < 80e9


@pytest.mark.gpu
def test_an_fp8_product_gets_its_share_of_the_roofline(tmp_path):
    if torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("needs fp8 tensor cores")
    source = """
        import torch
        def generate(n=4096):
            return [torch.randn(n, n).to(torch.float8_e4m3fn) for _ in range(2)]
        def reference(a, b):
            return a @ b.T
        def work(n):
            return {"flops": 2 * n**3}
        def scaled(a, b):
            one = a.new_ones((), dtype=torch.float32)
            return torch._scaled_mm(a, b.T, one, one, out_dtype=torch.bfloat16)
    """
    write(tmp_path / "suites/fp8/op.py", source)
    run = run_json(tmp_path, "run", "fp8", "--impl=suites/fp8/op.py:scaled", "--stress=off", code=0)
    assert (
        run["results"][0]["limit"]["name"] == "fp8" and run["limits"]["tflops"]["fp8"] > run["limits"]["tflops"]["bf16"]
    )


def test_a_word_in_brackets_is_no_list_and_gets_stress_inputs_of_its_own(tmp_path):
    source = """
        import torch
        def generate(layout):
            return torch.rand(500), layout == "[b]"
        def reference(x, lazy):
            return x.relu()
    """
    cases = 'benchmark = [{ layout = "[a]" }, { layout = "[b]" }]'
    op(tmp_path, cases, source, body="x.clone() if counts else x.relu()")
    rows = run_json(tmp_path, "test", "ragged", code=0)["results"]
    assert ["fails-stress" in codes(row) for row in rows] == [False, True]
