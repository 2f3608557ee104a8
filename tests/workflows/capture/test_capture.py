"""One script calls functions of every kind. It is captured once, and the tests look at the ops."""

import json
import shutil
import subprocess
import sys

import numpy
import pytest
import tomli
from harness import codes, commit, environment, git, kbench, run_command, run_json, write
from safetensors.torch import load_file

pytestmark = pytest.mark.xdist_group("capture")

LIBRARY = """
    import dataclasses, enum, functools, torch

    def logged(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs)
        return wrapper

    @logged
    def rms_norm(x, weight, eps=1e-6, unused=None):
        return (x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps) * weight).to(x.dtype)

    TABLE = {"norm": rms_norm}

    class Kind(enum.Enum):
        SUM = 1

    @dataclasses.dataclass
    class Options:
        kind: Kind
        bias: torch.Tensor
        lock: object

    def mixed(parts, table, *, options, dtype):
        assert options.kind is Kind.SUM
        return (parts[0] + parts[1].sum() + options.bias).to(dtype), table[parts[2]]

    def append(cache, new, position):
        # Through numpy, as a kernel that torch knows nothing of would write.
        cache.numpy()[position] = new.numpy()

    def prefix(x):
        return x.cumsum(0)

    def grow(x):
        return x.sum(0)

    def half_only(x):
        assert x.dtype == torch.bfloat16, "bf16 only"
        return x * torch.sigmoid(x)

    def silu(x):
        return torch.nn.functional.silu(x)

    def project(x, weight):
        return x @ weight

    def noisy(x):
        return torch.nn.functional.dropout(x)

    def with_generator(x, generator):
        return x + 1

    def idle(x):
        return x

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            ctx.factor = factor
            return x * factor
        @staticmethod
        def backward(ctx, dy):
            return dy * ctx.factor, None

    @torch.library.custom_op("mylib::shift", mutates_args=())
    def shift(x: torch.Tensor, by: float) -> torch.Tensor:
        return x + by
"""
SCRIPT = """
    import sys, threading, torch
    from mylib import ops
    from mylib.ops import rms_norm as renamed, Scale

    def local(x):
        return x.exp()

    def main():
        torch.manual_seed(0)
        weights = [(1 + torch.randn(64) / 4).bfloat16() for _ in range(3)]
        for step in range(4):
            for layer, (weight, norm) in enumerate(zip(weights, (renamed, ops.rms_norm, ops.TABLE["norm"]))):
                x = torch.randn(40, 64).bfloat16()
                x[3, 5] = 900 if layer else 1
                norm(x, weight) if layer else norm(x, weight=weight, eps=1e-6)
        renamed(torch.randn(5, 128).bfloat16()[:, ::2], weights[0], 1e-5)
        options = ops.Options(ops.Kind.SUM, torch.randn(1, 50).expand(30, 50), threading.Lock())
        parts = [torch.randn(50, 30).T, torch.randn(7), torch.randperm(3000)[:2000]]
        ops.mixed(parts, torch.randn(3000, 4), dtype=torch.float16, options=options)
        cache = torch.randn(16, 80)
        for position in range(3):
            ops.append(cache, torch.randn(80), 5)
        for length in range(1, 401):
            ops.prefix(torch.randn(length, 8))
        for length in range(513, 577):
            ops.grow(torch.randn(length, 8))
        ops.half_only(torch.randn(40, 64).bfloat16())
        with torch.autocast("cpu"):
            ops.project(torch.randn(40, 64), torch.randn(64, 32))
        ops.noisy(torch.randn(2000))
        ops.with_generator(torch.randn(3), torch.Generator())
        Scale.apply(torch.randn(2000, requires_grad=True), 3.0).sum().backward()
        torch.ops.mylib.shift(torch.randn(2000), 2.5)
        norm = torch.nn.BatchNorm1d(40)
        norm.bias.requires_grad_(False)
        norm(torch.randn(50, 40))
        thread = threading.Thread(target=lambda: torch.randn(9, 9).softmax(-1))
        thread.start()
        thread.join()
        torch.softmax(torch.randn(9, 9), -1)
        local(torch.randn(2000))
        print(sys.argv, __file__, sys.path[0], torch.rand(1).item())

    if __name__ == "__main__":
        main()
"""
NAMES = (
    "rms_norm",
    "mixed",
    "append",
    "prefix",
    "grow",
    "half_only",
    "project",
    "noisy",
    "with_generator",
    "idle",
    "Scale",
    "shift",
)
FUNCTIONS = [*(f"mylib.ops:{name}" for name in NAMES), "torch:softmax", "torch.nn:BatchNorm1d", "train.py:local"]
FAST = """
    import torch
    def rms_norm(x, weight, eps):
        return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)
    def clipped(x, weight, eps):
        return rms_norm(x.clamp(-500, 500), weight, eps)
    def half_only(x):
        return torch.nn.functional.silu(x)
    def gelu(x):
        return torch.nn.functional.gelu(x)
    def no_append(cache, new, position):
        pass
"""


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captured")
    for name, text in (("mylib/__init__.py", ""), ("mylib/ops.py", LIBRARY), ("train.py", SCRIPT), ("fast.py", FAST)):
        write(folder / name, text)
    write(folder / "impls/shift/mine.py", "# mine")
    flags = [f"--function={each}" for each in FUNCTIONS]
    return folder, run_command(folder, ["capture", *flags, "--", "train.py", "--sanitize", "é 1"], environment())


@pytest.fixture
def folder(captured, tmp_path):
    """A copy in another place, as a colleague's checkout is."""
    return shutil.copytree(captured[0], tmp_path / "copy")


@pytest.fixture
def said(captured):
    return " ".join(captured[1].stderr.split())


def cases(folder, op):
    return tomli.loads((folder / f"suites/{op}/cases.toml").read_text())


def statuses(folder, *args):
    return {each["impl"]: each["status"] for each in run_json(folder, "test", *args, "--case=0")["results"]}


def test_the_script_runs_as_it_would_alone(captured):
    folder, done = captured
    alone = subprocess.run(
        [sys.executable, "train.py", "--sanitize", "é 1"], cwd=folder, capture_output=True, text=True
    )
    assert done.stdout == alone.stdout != ""
    assert "Traceback" not in done.stderr
    assert not list(folder.glob(".kbench*"))


def test_calls_are_counted_by_signature_however_they_are_written(folder):
    declared = cases(folder, "rms_norm")
    assert declared["benchmark"] == [{"signature": "40x64", "calls": 12}, {"signature": "5x64", "calls": 1}]
    assert (declared["constant"], declared["grad"]) == (["weight"], [])
    assert "def reference(x, weight, eps):" in (folder / "suites/rms_norm/op.py").read_text()
    assert "stride=(128, 2)" in (folder / "suites/rms_norm/_signatures.py").read_text()
    assert cases(folder, "softmax")["benchmark"] == [{"signature": "9x9", "calls": 2}]


def test_the_call_with_the_outliers_is_stored_and_catches_what_randn_would_not(folder):
    assert load_file(folder / "suites/rms_norm/inputs/0-x.safetensors")["values"][3, 5] == 900
    found = statuses(folder, "rms_norm", "--impl=fast.py:rms_norm", "--impl=fast.py:clipped", "--stress=off")
    assert found == {"fast:rms_norm": "pass", "fast:clipped": "wrong"}


def test_the_real_values_are_checked_and_never_timed(folder):
    source = """
        import safetensors.torch
        from mylib.ops import rms_norm
        REAL = safetensors.torch.load_file("suites/rms_norm/inputs/0-x.safetensors")["values"]
        SEEN = []
        def custom_kernel(data):
            SEEN.append(data[0].equal(REAL))
            return rms_norm(*data) * (2 if sum(SEEN) == {times} else 1)
    """
    for times in (1, 2):
        write(folder / f"impls/rms_norm/wrong_after_{times}.py", source.format(times=times))
    run = run_json(folder, "run", "rms_norm", "--impl=wrong_after_1", "--impl=wrong_after_2", "--case=0")
    assert [each["status"] for each in run["results"]] == ["wrong", "pass"]
    assert "on the captured inputs" in run["results"][0]["message"]


@pytest.mark.parametrize(
    "op", ["mixed", "append", "prefix", "half_only", "project", "Scale", "shift_2", "softmax", "local"]
)
def test_the_original_passes_its_own_op_with_no_warning(folder, op):
    kbench(folder, "test", op, "--case=0", "--strict", code=0)


def test_the_table_ends_with_the_totals(folder):
    impls = ["--impl=mylib.ops:rms_norm", "--impl=fast.py:rms_norm", "--impl=fast.py:clipped"]
    run = run_json(folder, "run", "rms_norm", *impls, code=1)
    original, fast, clipped = run["totals"]
    for total in (original, fast):
        times = [each["time_us"] for each in run["results"] if each["impl"] == total["impl"]]
        assert (total["calls"], total["time_us"]) == (13, pytest.approx(12 * times[0] + times[1]))
    assert fast["saved_us"] == pytest.approx(original["time_us"] - fast["time_us"], abs=0.01)
    assert clipped["time_us"] is None
    table = kbench(folder, "show").stdout.partition("rms_norm over all 13 calls")[2]
    assert "saves is against mylib.ops:rms_norm" in table
    assert [line.split()[:2] for line in table.splitlines() if "clipped" in line] == [["fast:clipped", "wrong"]]


def test_a_total_over_some_of_the_cases_says_so(folder):
    printed = kbench(folder, "run", "rms_norm", "--impl=fast.py:rms_norm", "--case=0", code=0).stdout
    assert "over 12 of 13 calls" in printed
    assert "add --impl original" in printed


def test_objects_and_keyword_arguments_reach_a_named_function(folder, said):
    assert statuses(folder, "mixed", "--impl=mylib.ops:mixed") == {"mylib.ops:mixed": "pass"}
    assert "options.lock is a _thread.lock" in said


def test_a_cache_that_a_kernel_writes_is_constant_in_place_and_checked(folder):
    assert (cases(folder, "append")["constant"], cases(folder, "append")["in_place"]) == (["cache"], ["cache"])
    assert statuses(folder, "append", "--impl=fast.py:no_append") == {"fast:no_append": "wrong"}


def test_hundreds_of_signatures_become_a_few_cases_of_the_same_total(folder, said):
    listed = cases(folder, "prefix")["benchmark"]
    assert (len(listed), sum(each["calls"] for each in listed)) == (8, 400)
    rows = sum(each["calls"] * int(each["signature"].partition("x")[0]) for each in listed)
    assert rows == pytest.approx(sum(range(401)), rel=0.04)
    assert "400 calls with 400 signatures" in said
    assert f"the cases have {rows / sum(range(401)):.1%} of the real calls' elements" in said


def test_a_narrow_range_of_lengths_is_covered_evenly(folder):
    calls = {int(each["signature"].partition("x")[0]): each["calls"] for each in cases(folder, "grow")["benchmark"]}
    assert max(calls.values()) < 64 / 2
    assert min(numpy.diff(sorted(calls))) > 4
    assert sum(length * count for length, count in calls.items()) == pytest.approx(sum(range(513, 577)), rel=0.01)


def test_a_reference_without_float64_says_what_the_verdict_rests_on(folder, said):
    assert "no float64 form: on float64 inputs it raises AssertionError: bf16 only" in said
    run = run_json(folder, "test", "half_only", "--impl=fast.py:half_only", "--impl=fast.py:gelu", "--impl=eager")
    assert [each["status"] for each in run["results"]] == ["pass", "wrong", "pass"]
    assert "low-precision-reference" in codes(run["results"][0])


def test_impls_run_under_the_scripts_autocast(folder):
    assert cases(folder, "project")["autocast"] == "bf16"
    (result,) = run_json(folder, "test", "project", "--impl=torch:matmul", "--strict", code=0)["results"]
    assert result["accuracy"]["max_rel_error"] > 1e-3


def test_gradients_are_recorded_and_checked(folder):
    assert cases(folder, "Scale")["grad"] == ["x"]
    write(
        folder / "impls/Scale/flat.py", "def custom_kernel(data):\n return data[0] + (data[0] * (data[1] - 1)).detach()"
    )
    assert statuses(folder, "Scale", "--mode=bwd") == {"original": "pass", "flat": "wrong"}


def test_buffers_and_frozen_weights_get_no_gradient(folder):
    assert cases(folder, "BatchNorm1d")["grad"] == ["self.weight"]
    assert statuses(folder, "BatchNorm1d", "--mode=bwd") == {"original": "pass"}
    file = folder / "suites/BatchNorm1d/cases.toml"
    file.write_text(file.read_text().replace("self.weight", "self.wieght"))
    assert "Did you mean self.weight" in kbench(folder, "test", "BatchNorm1d", "--mode=bwd", code=4).stdout


def test_what_was_not_captured_is_said_and_is_not_green(captured, said):
    assert captured[1].returncode == 4
    assert "mylib.ops:idle was never called" in said
    assert "with_generator was left out, since an argument cannot be stored: generator is a torch._C.Generator" in said
    assert said.count("gives other results on each call") == 1


def test_nothing_of_the_users_is_overwritten(folder, said):
    assert "named shift_2, since shift is taken" in said
    assert [each.name for each in (folder / "impls/shift").iterdir()] == ["mine.py"]


def test_nightly_and_compare_work_on_it(folder):
    kbench(folder, "nightly", "rms_norm", code=0)
    assert "total is each case's time" in kbench(folder, "show").stdout
    kbench(folder, "nightly", "rms_norm", code=0)
    done = kbench(folder, "compare", "original", "fast.py:rms_norm", "--op=rms_norm", "--json")
    assert len(json.loads(done.stdout)["rows"]) == 2


def test_an_earlier_revision_of_the_function_is_checked_against_todays(folder):
    git(folder, "init")
    write(folder / "mylib/ops.py", LIBRARY.replace("x.cumsum(0)", "x.cumsum(1)"))
    commit(folder, "wrong")
    write(folder / "mylib/ops.py", LIBRARY)
    done = kbench(folder, "compare", "git:HEAD", "--op=prefix", "--impl=mylib.ops:prefix", "--case=0")
    assert "wrong" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("content", [None, b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_a_missing_or_broken_file_of_values_is_named(folder, content):
    file = folder / "suites/rms_norm/inputs/0-x.safetensors"
    file.unlink() if content is None else file.write_bytes(content)
    assert "inputs/0-x.safetensors" in kbench(folder, "run", "rms_norm", code=2).stderr
