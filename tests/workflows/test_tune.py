"""`kbench tune`, and the runs that use what it saved."""

import json
import re
import shutil
import signal

import pytest
from harness import ROOT, codes, commit, git, kbench, own_op, run_json, saved_runs, start, sum_impl, wait_for, write

CASE = "--case=size=64"
TUNE = ("tune", "vectorsum", "--impl=mine.py", CASE, "--stress=off")
RUN = ("run", *TUNE[1:])
BODY = """
    import os, pathlib, time
    CONFIGS = {configs}
    def custom_kernel(data, us, fault=None):
        x, out = data
        time.sleep(us / 1e6)
        if fault == "raises":
            raise ValueError("needs 300 KiB of shared memory")
        if fault == "crashes":
            os.abort()
        while fault == "hangs":
            pathlib.Path("hanging").touch()
        return x[1:].sum() if fault == "wrong" else x.sum()
"""


def impl(folder, *configs):
    listed = [each if isinstance(each, dict) else {"us": each} for each in configs]
    return write(folder / "mine.py", BODY.format(configs=listed))


def winner(run):
    (row,) = (row for row in run["results"] if row["tuned"])
    return row


def test_the_fastest_right_one_wins_and_the_leaders_get_most_samples(tmp_path):
    faults = [{"us": 1, "fault": "wrong"}, {"us": 2, "fault": "raises"}]
    impl(tmp_path, 900, *faults, *range(1090, 990, -10), 800, 5000)
    run = run_json(tmp_path, *TUNE, code=0)
    rows = {row["config"]["us"]: row for row in run["results"]}
    assert len(rows) == len(run["results"]) == 15
    assert (winner(run)["config"], len(winner(run)["processes"])) == ({"us": 800}, 3)
    assert [(rows[us]["status"], rows[us]["time_us"]) for us in (1, 2)] == [("wrong", None), ("error", None)]
    assert len(rows[5000]["samples_us"]) < len(rows[1010]["samples_us"]) < len(rows[800]["samples_us"])
    text = kbench(tmp_path, "show").stdout
    assert "us=2 fault=raises: error" in text and "needs 300 KiB of shared memory" in text
    assert "us=1 fault=wrong: wrong" in text
    assert "| confirmed | 800 |" in kbench(tmp_path, "show", "--format=markdown").stdout
    assert not list(tmp_path.glob("*.tuned.json"))
    assert "compare runs of `kbench run`" in kbench(tmp_path, "compare", run["id"], run["id"], code=2).stderr


def test_those_that_cannot_be_told_apart_share_the_first_rank(tmp_path):
    impl(tmp_path, 2000, 1000, 1001)
    lines = [line.replace("*", " ").split() for line in kbench(tmp_path, *TUNE, code=0).stdout.splitlines()]
    assert [line[1:4:2] for line in lines if line[2:3] == ["confirmed"]] == [
        ["1", "1000"],
        ["1", "1001"],
        ["3", "2000"],
    ]


def test_one_that_fails_a_stress_input_is_dropped_for_the_next(tmp_path):
    write(
        tmp_path / "suites/relu/op.py",
        "import torch\ndef generate(): return torch.rand(500)\ndef reference(x): return x.relu()",
    )
    source = """
        import time
        CONFIGS = [{"lazy": True}, {"lazy": False}]
        def relu(x, lazy):
            time.sleep(0 if lazy else 1e-3)
            return x.clone() if lazy else x.clamp(min=0)
    """
    write(tmp_path / "lib.py", source)
    run = run_json(tmp_path, "tune", "relu", "--impl=lib.py:relu", "--mode=bwd", "--save", code=0)
    assert (winner(run)["config"], winner(run)["mode"]) == ({"lazy": False}, "bwd")
    assert "lazy=True: fails-stress" in kbench(tmp_path, "show").stdout
    assert winner(run_json(tmp_path, "run", "relu", "--impl=lib.py:relu", code=0))["config"] == {"lazy": False}
    assert (tmp_path / "lib.relu.tuned.json").exists()


def test_a_saved_choice_holds_for_its_device_and_case_until_the_source_or_the_list_changes(tmp_path):
    path = impl(tmp_path, 300, 100)
    path.write_text(path.read_text() + "CONFIGS += [{'us': 500}] * ('MORE' in os.environ)\n")

    def used(*words, **options):
        (row,) = run_json(tmp_path, *words, code=0, **options)["results"]
        return row["config"]["us"], row["tuned"], "stale-tuning" in codes(row), row["time_us"]

    assert used(*RUN) == (300, False, False, 310)
    assert "us=300 (the first in CONFIGS)" in kbench(tmp_path, "show").stdout
    kbench(tmp_path, *TUNE, "--save", code=0)
    assert used(*RUN) == (100, True, False, 110)
    assert "mine: configuration: us=100 (tuned)" in kbench(tmp_path, "show").stdout
    assert kbench(tmp_path, "show", "--format=csv").stdout.rstrip().endswith(",us=100")
    assert used("test", *RUN[1:])[:3] == (100, True, False)
    assert used(*RUN[:3], "--case=size=65")[:3] == used("test", *RUN[1:], "--device=cuda")[:3] == (300, False, False)

    assert used(*RUN, env={"MORE": "1"})[:3] == (300, False, True)
    assert "its CONFIGS changed" in kbench(tmp_path, "show").stdout
    path.write_text(path.read_text() + "NEW = 1\n")
    assert used(*RUN)[:3] == (300, False, True)
    assert "its source changed" in kbench(tmp_path, "show").stdout
    kbench(tmp_path, *TUNE, "--case=size=65", "--save", code=0)
    assert used(*RUN)[:3] == (100, True, False)
    assert len(json.loads((tmp_path / "mine.tuned.json").read_text())["choices"]) == 2


def test_a_stored_choice_is_still_read(tmp_path):
    shutil.copytree(ROOT / "tests/data/tuned-v1", tmp_path, dirs_exist_ok=True)
    assert winner(run_json(tmp_path, "test", *RUN[1:], "--device=cuda", code=0))["config"] == {"us": 100}


def test_a_revision_gets_a_choice_that_git_does_not_hold(tmp_path):
    impl(tmp_path, 300, 100)
    git(tmp_path, "init")
    commit(tmp_path, "First")
    kbench(tmp_path, *TUNE, "--save", code=0)
    compared = run_json(tmp_path, "compare", "git:HEAD", "mine.py", "--op=vectorsum", CASE, "--stress=off", code=0)
    assert [(row["a_us"], row["verdict"]) for row in compared["rows"]] == [(pytest.approx(110), "same")]


def test_each_configuration_gets_its_own_graph(tmp_path, script):
    source = """
        CONFIGS = [{}, {}, {"skip": True}, {}]
        def custom_kernel(data, skip=False):
            return data[0].sum() + (skip and 0 * data[0][0].item())
    """
    write(tmp_path / "mine.py", source)
    run = run_json(tmp_path, *TUNE, "--method=graph", "--device=cuda", code=0)
    assert sorted(row["status"] for row in run["results"]) == ["pass", "pass", "pass", "skipped"]
    assert winner(run)["method"]["name"] == "graph" and "skip" not in winner(run)["config"]


@pytest.mark.parametrize(
    "top",
    [
        "CONFIGS = [{'BLOCK': 4}]",
        "CONFIGS = [object()]",
        "CONFIGS = {'a': 1}",
    ],
)
def test_a_configs_that_is_there_for_something_else_is_not_passed(tmp_path, top):
    sum_impl(tmp_path / "mine.py", top=top)
    assert run_json(tmp_path, *RUN, code=0)["results"][0]["config"] is None
    assert "must be a list of dicts" in kbench(tmp_path, *TUNE, code=1).stdout


def test_nothing_to_choose_from(tmp_path):
    sum_impl(tmp_path / "mine.py")
    assert "nothing to tune in mine" in kbench(tmp_path, *TUNE, code=2).stderr
    path = impl(tmp_path, {"us": 1, "fault": "wrong"})
    kbench(tmp_path, *TUNE, "--save", code=1)
    assert not (tmp_path / "mine.tuned.json").exists()
    path.write_text(path.read_text() + "def supports_case(case): return False\n")
    assert [row["status"] for row in run_json(tmp_path, *TUNE, code=4)["results"]] == ["skipped"]


def test_a_damaged_file_of_choices_is_named_and_kept(tmp_path):
    impl(tmp_path, 1)
    damaged = write(tmp_path / "mine.tuned.json", "<<<<<<< HEAD\n")
    for words in (RUN, (*TUNE, "--save")):
        assert "mine.tuned.json: not as" in kbench(tmp_path, *words, code=2).stderr
    assert damaged.read_text() == "<<<<<<< HEAD\n"


@pytest.mark.isolated
def test_a_crash_or_a_hang_costs_one_configuration(tmp_path):
    impl(tmp_path, 200, 300, {"us": 1, "fault": "crashes"}, {"us": 2, "fault": "hangs"}, 100)
    run = run_json(tmp_path, *TUNE, "--timeout=2", code=0)
    statuses = {row["config"]["us"]: row["status"] for row in run["results"]}
    assert statuses == {1: "crash", 2: "timeout", 100: "pass", 200: "pass", 300: "pass"}
    assert winner(run)["config"] == {"us": 100}


@pytest.mark.real
def test_an_interruption_keeps_what_was_found(tmp_path):
    path = impl(tmp_path, 0, 0, 0)
    stuck = "def supports_case(case):\n    while case['size'] == 65: pathlib.Path('hanging').touch()\n    return True"
    path.write_text(path.read_text() + stuck)
    process = start(tmp_path, *TUNE, "--case=size=65", "--save", "--device=cpu")
    wait_for((tmp_path / "hanging").exists)
    process.send_signal(signal.SIGINT)
    out, errors = process.communicate(timeout=60)
    assert process.returncode == 130 and "Traceback" not in errors
    assert "building and checking 3 configurations" in errors and "confirmed" in out and "incomplete" in out
    assert [each["case"] for each in json.loads((tmp_path / "mine.tuned.json").read_text())["choices"]] == [
        {"size": 64}
    ]
    assert winner(saved_runs(tmp_path)[0])["case"] == {"size": 64}


CUDA = """
    extern "C" __global__ void twice(const float* x, float* out, int n) {
        if (PER < 0) *(volatile float*)8 = 1;
        for (int j = 0, i = blockIdx.x * blockDim.x * PER + threadIdx.x; j < PER && i < n; j++, i += blockDim.x)
            out[i] = 2 * x[i];
    }
"""
LAUNCH = """
    import kbench
    CONFIGS = [{"threads": threads, "per": per} for threads in (32, 256, 2048) for per in (1, 4)]
    CONFIGS += [{"threads": 256, "per": per} for per in ("q", 0, -1)]
    def custom_kernel(data, threads, per):
        x, out = data
        kernel = kbench.load_kernel(__file__[:-2] + "cu", "twice", {"PER": per})
        kernel.launch(-(-len(x) // (threads * max(per, 1))), threads, x, out, len(x))
        return out
"""


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["held", "graph"])
def test_cuda_configurations_on_a_gpu(tmp_path, method):
    own_op(tmp_path)
    write(tmp_path / "mine.cu", CUDA)
    write(tmp_path / "mine.py", LAUNCH)
    run = run_json(tmp_path, "tune", "double", "--impl=mine.py", "--case=size=2^22", f"--method={method}", code=0)
    dropped = {tuple(row["config"].values()): row["status"] for row in run["results"] if row["status"] != "pass"}
    assert dropped == {
        (2048, 1): "error",
        (2048, 4): "error",
        (256, "q"): "error",
        (256, 0): "wrong",
        (256, -1): "crash",
    }
    assert winner(run)["config"] != {"threads": 32, "per": 1}


@pytest.mark.gpu
def test_the_table_shows_what_triton_chose_in_a_library(tmp_path):
    own_op(tmp_path)
    kernels = """
        import triton, triton.language as tl
        @triton.autotune([triton.Config({"BLOCK": 256}), triton.Config({"BLOCK": 1024})], key=["n"])
        @triton.jit
        def twice(x, out, n, BLOCK: tl.constexpr):
            at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(out + at, 2 * tl.load(x + at, at < n), at < n)
    """
    write(tmp_path / "lib/deep/kernels.py", kernels)
    source = """
        from .deep.kernels import twice
        def double(x):
            twice[lambda meta: (-(-len(x) // meta["BLOCK"]),)](x, out := x.new_empty(len(x)), len(x))
            return out
    """
    write(tmp_path / "lib/__init__.py", source)
    text = " ".join(kbench(tmp_path, "run", "double", "--impl=lib:double", code=0).stdout.split())
    assert re.search(r"twice BLOCK=(256|1024) num_warps=4 num_stages=\d \(by Triton's autotuner\)", text), text
