"""Problems in GPU MODE's and KernelBench's formats. All of them were written for these tests."""

import shlex
import statistics

import pytest
from harness import codes, kbench, run_json, saved_runs, sum_impl, write

from kbench.engine.scores import problem_set_scores
from kbench.errors import UserError
from kbench.records import store
from kbench.report.scores import problem_set_text
from kbench.selection.select import Query, select

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]

TASK = """
    files:
      - {name: submission.py, source: "@SUBMISSION@"}
      - {name: utils.py, source: ../common/helpers.py}
      - {name: reference.py, source: truth.py}
      - {name: eval.py, source: ../absent.py}
    lang: py
    ranking_by: geom
    tests:
      - {rows: 3, seed: 1, flip: False, widths: [2, 3]}
    benchmarks:
      - {rows: 16, seed: 2, flip: False, widths: [4, 8]}
      - {rows: 64, seed: 3, flip: True, widths: [4, 8], mode: plain}
"""
REFERENCE = """
    import dataclasses, torch
    from utils import close

    @dataclasses.dataclass
    class Job:
        layer: torch.nn.Module
        parts: dict

    def generate_input(rows, seed, flip, widths, mode=None):
        assert flip in ("True", "False") and type(seed) is int
        x = torch.randn(widths[0], rows, device=DEVICE).T
        return Job(torch.nn.Linear(*widths).to(DEVICE), {"x": x}), torch.empty(rows, widths[1], device=DEVICE)

    def ref_kernel(data):
        job, out = data
        out[...] = job.layer(job.parts["x"]).detach()
        return out, out.sum()

    def check_implementation(data, output):
        return "" if all(map(close, output, ref_kernel(data))) else "they differ"
"""


def gpu_mode_problem(folder, device="cpu", task=TASK):
    write(folder / "set/common/helpers.py", "def close(a, b): return bool(((a - b).abs() < 1e-3).all())")
    write(folder / "set/layer/utils.py", "raise SystemExit('the folder was followed, and not `files`')")
    write(folder / "set/layer/truth.py", REFERENCE.replace("DEVICE", repr(device)))
    write(folder / "set/layer/task.yml", task)


def submission(path, body):
    head = "import torch\ndef custom_kernel(data):\n    job, out = data\n    x = job.parts['x']"
    write(path, f"{head}\n    assert x.stride(0) == 1\n    {body}")


@pytest.mark.parametrize("device", DEVICES)
def test_a_gpu_mode_problem_runs_with_its_own_generator_and_checker(tmp_path, device):
    gpu_mode_problem(tmp_path, device)
    submission(tmp_path / "set/layer/submission.py", "y = job.layer(x); x.zero_(); return y, y.sum()")
    # The checker's reference writes into this very buffer, unless it gets a copy.
    submission(tmp_path / "idle.py", "return out, job.layer(x).sum()")
    submission(tmp_path / "adds.py", "out += job.layer(x).detach(); return out, out.sum()")
    submission(tmp_path / "lazy.py", "y = job.layer(x); yield y; yield y.sum()")
    impls = [f"--impl={name}" for name in ("submission.py", "reference", "idle.py", "adds.py", "lazy.py")]
    done = kbench(tmp_path, "run", "set/layer", *impls, "--device", device, code=1)
    (run,) = saved_runs(tmp_path)
    rows = {(each["impl"], each["status"]) for each in run["results"]}
    assert rows == {("submission", "pass"), ("reference", "pass"), *((n, "wrong") for n in ("idle", "adds", "lazy"))}
    times = [each["time_us"] for each in run["results"] if each["impl"] == "submission"]
    scores = {score["impl"]: score["time_us"] for score in run["scores"]}
    assert scores["submission"] == pytest.approx(statistics.geometric_mean(times), abs=1e-3)
    assert scores["idle"] is None
    assert "geometric mean" in " ".join(done.stdout.split()) and "they differ" in done.stdout
    assert all("buffer's old contents" in each["message"] for each in run["results"] if each["impl"] == "adds")
    failure = [each for each in run["results"] if each["impl"] == "idle"][-1]
    (again,) = run_json(tmp_path, *shlex.split(failure["reproduce"])[1:], code=1)["results"]
    assert (again["op"], again["case"], again["status"]) == ("set/layer", failure["case"], "wrong")


def test_a_gpu_mode_problem_is_compared_and_profiled(tmp_path):
    gpu_mode_problem(tmp_path)
    submission(tmp_path / "set/layer/a.py", "y = job.layer(x); return y, y.sum()")
    submission(tmp_path / "set/layer/b.py", "return out, out.sum()")
    flags = ["--case=rows=64", "--device=cpu"]
    rows = run_json(tmp_path, "compare", "set/layer/a.py", "set/layer/b.py", *flags, code=1)["rows"]
    assert [(row["op"], row["case"]["mode"], row["verdict"]) for row in rows] == [("set/layer", "plain", "broken")]
    assert "aten::linear" in kbench(tmp_path, "profile", "set/layer/a.py", *flags, code=0).stdout


@pytest.mark.starts_cuda
def test_a_gpu_mode_problem_is_skipped_without_its_gpu(tmp_path):
    gpu_mode_problem(tmp_path, "cuda")
    (result,) = run_json(tmp_path, "test", "set/layer", "--case=rows=64", "--device=cpu", code=4)["results"]
    assert result["message"] == "needs a GPU"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("lang: py", "multi_gpu: true", "task.yml: this problem runs on several GPUs at once"),
        ("lang: py", "lang: cu", "task.yml: `lang` is cu"),
        ("geom", "median", "task.yml: not a GPU MODE task: Invalid enum value 'median'"),
        ("lang: py", "lang: [", "task.yml, line 8: not valid YAML"),
        ("truth.py", "gone.py", "takes reference.py from set/layer/gone.py, and there is no such file"),
        ("name: reference.py", "name: other.py", "`files` has no reference.py"),
    ],
)
def test_a_task_that_cannot_be_run_is_refused(tmp_path, monkeypatch, old, new, said):
    monkeypatch.chdir(tmp_path)
    gpu_mode_problem(tmp_path, task=TASK.replace(old, new))
    with pytest.raises(UserError) as raised:
        select(Query(["set/layer"], [], []))
    assert said in str(raised.value)


@pytest.mark.parametrize(
    ("file", "leaderboard", "op"),
    [
        ("mine.py", "conv2d_v2", "conv2d"),
        ("histogram/mine.py", "vectorsum_py", "vectorsum"),
        ("impls/histogram/mine.py", "vectorsum_v2", "histogram"),
    ],
)
def test_a_popcorn_line_picks_the_op(tmp_path, monkeypatch, file, leaderboard, op):
    monkeypatch.chdir(tmp_path)
    sum_impl(tmp_path / file, top=f"#!POPCORN leaderboard {leaderboard}")
    assert select(Query([file], [], []))[0].op.name == op
    assert select(Query(["sort"], [file], []))[0].op.name == "sort"


def model(name, forward, layers="self.layer = nn.Linear(width, width)"):
    head = f"class {name}(nn.Module):\n    def __init__(self, width):\n        super().__init__()\n        {layers}"
    return f"{head}\n    def forward(self, x, order, scale):\n        {forward}\n"


def model_problem(path, forward, width=32, **options):
    inputs = "def get_inputs(): return [torch.rand(8, WIDTH), torch.randperm(8), 0.5]"
    head = f"import time, torch\nfrom torch import nn\nWIDTH = {width}\ndef get_init_inputs(): return [WIDTH]"
    write(path, f"{head}\n{inputs}\n{model('Model', forward, **options)}")


@pytest.mark.parametrize("device", DEVICES)
def test_folders_of_problems_and_solutions_give_the_share_correct_and_fast_p(tmp_path, device):
    linear, dropout = "return self.layer(x)[order] * scale", "return torch.dropout(self.layer(x), 0.5, self.training)"
    slow = "torch.cuda._sleep(10**7) if x.is_cuda else time.sleep(0.01); "
    problems = {
        "level1/1_linear": (slow + linear, "level1/1_linear", linear),
        "level1/2_dropout": (dropout, "level_1_problem_2_sample_0_kernel", "return self.layer(x)"),
        "level2/1_tiny": ("return x * 1e-5", "level2/1", slow + "return x * 0"),
        "level2/10_broken": ("return missing", "10_broken", "return x"),
        "level2/11_unsolved": (linear, None, None),
    }
    for name, (forward, solution, new) in problems.items():
        model_problem(tmp_path / f"problems/{name}.py", forward)
        if solution:
            # With no imports of its own, since KernelBench runs it in the problem's namespace.
            write(tmp_path / f"mine/{solution}.py", model("ModelNew", new))
    assert "Name one, such as problems/level1/1_linear.py" in kbench(tmp_path, "list", "problems", code=2).stderr
    done = kbench(tmp_path, "run", "problems", "--impl=mine", "--device", device, code=1)
    (run,) = saved_runs(tmp_path)
    rows = {(each["op"], each["impl"]): each for each in run["results"]}
    assert [each["status"] for each in rows.values()] == ["pass"] * 3 + ["wrong", "pass", "pass", "error", "error"]
    assert "Model's own answer is random" in rows["level1/2_dropout", "mine"]["message"]
    assert "10_broken.py, line 11: NameError" in rows["level2/10_broken", "mine"]["message"]
    assert [op for (op, _), each in rows.items() if "weak-op" in codes(each)] == ["level2/1_tiny"] * 2
    (tally,) = run["tallies"]
    assert (tally["problems"], tally["solutions"], tally["correct"], tally["weakly_checked"]) == (5, 4, 2, 1)
    assert tally["fast_p"]["1"] == 0.2
    assert "2 of 5 problems correct (40%)" in done.stdout and "fast_1 20%" in done.stdout
    assert (tally["barely_faster"], "can be chance" in done.stdout) == (0, False)
    level = store.load(next((tmp_path / "results").glob("*.json")))
    level.results[1].time_us = level.results[0].time_us / 1.01
    assert "fast_1 includes 1 solution within 2% of Model" in problem_set_text(*problem_set_scores(level))


@pytest.mark.parametrize("device", DEVICES)
def test_a_solutions_settings_do_not_reach_the_reference(tmp_path, device):
    settings = "(torch.get_float32_matmul_precision(), torch.backends.cudnn.benchmark)"
    model_problem(tmp_path / "problem.py", f"assert {settings} == ('highest', False); return x + 1")
    top = "torch.set_float32_matmul_precision('high')\ntorch.backends.cudnn.benchmark = True\n"
    write(tmp_path / "new/problem.py", top + model("ModelNew", f"assert {settings} == ('high', True); return x + 1"))
    run = run_json(tmp_path, "test", "problem.py", "--impl=new/problem.py", "--device", device, code=0)
    assert [(each["op"], each["impl"]) for each in run["results"]] == [("problem.py", n) for n in ("Model", "problem")]


@pytest.mark.gpu
def test_a_true_fp32_solution_is_not_failed_for_the_tf32_in_model(tmp_path):
    layers = "self.conv = nn.Conv2d(64, 64, 3)"
    image = "x.view(8, 64, 16, 16) * 10"
    model_problem(tmp_path / "problem.py", f"return self.conv({image})", 64 * 256, layers=layers)
    exact = f"return torch.conv2d(({image}).double(), self.conv.weight.double(), self.conv.bias.double()).float()"
    write(tmp_path / "solution.py", model("ModelNew", exact, layers))
    results = run_json(tmp_path, "test", "problem.py", "--impl=solution.py", code=0)["results"]
    assert ["tf32-reference" in codes(each) for each in results] == [False, True]


@pytest.mark.parametrize(
    ("targets", "impls", "said"),
    [
        (["mine/1_a.py"], [], "a KernelBench solution needs its problem"),
        (["both.py"], [], "a KernelBench solution needs its problem"),
        (["~no such user"], [], "unknown op or suite"),
        (["level1"], ["mine/1_a.py"], "a folder of problems takes a folder of solutions"),
        (["level1"], ["mine"], "mine/1.py and mine/1_a.py both solve level1/1_a.py"),
        (["level1"], ["set"], "set: no file there solves one of these problems"),
        (["set"], [], "Name one problem, such as set/layer"),
    ],
)
def test_folders_that_do_not_fit_get_one_message(tmp_path, monkeypatch, targets, impls, said):
    monkeypatch.chdir(tmp_path)
    gpu_mode_problem(tmp_path)
    model_problem(tmp_path / "level1/1_a.py", "return x")
    write(tmp_path / "both.py", (tmp_path / "level1/1_a.py").read_text() + model("ModelNew", "return x"))
    for name in ("1", "1_a"):
        write(tmp_path / f"mine/{name}.py", model("ModelNew", "return x"))
    with pytest.raises(UserError) as raised:
        select(Query(targets, impls, []))
    assert said in str(raised.value)


def test_a_gpu_mode_problem_with_fp4_inputs_is_judged_by_its_own_check(tmp_path):
    reference = """
        import torch
        def generate_input(size):
            return torch.randint(256, (size,), dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
        def ref_kernel(data):
            return data.view(torch.uint8).float()
        def check_implementation(data, output):
            return torch.equal(output, ref_kernel(data)), "they differ"
    """
    write(tmp_path / "set/fp4/reference.py", reference)
    write(
        tmp_path / "set/fp4/task.yml", "files: [{name: reference.py, source: reference.py}]\nbenchmarks: [{size: 64}]"
    )
    write(tmp_path / "mine.py", "import torch\ndef custom_kernel(data):\n    return data.view(torch.uint8) * 1.0")
    kbench(tmp_path, "test", "set/fp4", "--impl", "mine.py", code=0)
