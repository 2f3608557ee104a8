"""`kbench compare` on impls and revisions, measured live."""

import itertools
import shlex
import signal

import pytest
import simulation
import torch
from harness import git, kbench, processes_in, run_json, saved_runs, start, sum_impl, wait_for, write

from kbench.records import store
from kbench.records.schema import ImplPair

QUICK = ["--op=vectorsum", "--case=size=8", "--device=cpu"]
# Over a hundred times the time of the sum, so that no load on the machine can hide it.
SLOW = "time.sleep(0.005); return x.sum()"


@pytest.mark.real
def test_both_sides_take_balanced_turns_on_the_same_inputs_and_the_run_is_saved(tmp_path):
    note = "print(__name__[-3:], os.getpid(), x.tolist(), sep='|', file=log, flush=True); "
    sum_impl(tmp_path / "old.py", note + "return x.sum()", "log = open('calls', 'a')")
    sum_impl(tmp_path / "new.py", note + SLOW, "log = open('calls', 'a')")
    # The faster side would fit more untimed calls into its warm-up, and the log cannot tell those from the others.
    write(tmp_path / "site/sitecustomize.py", "from kbench.timing import warm_up\nwarm_up.MAX_CALLS = 0")
    env = {"PYTHONPATH": str(tmp_path / "site")}
    comparison = run_json(tmp_path, "compare", "old.py", "new.py", *QUICK, "--budget=100", env=env, code=3)
    (row,) = comparison["rows"]
    assert (row["impl"], row["verdict"], row["notes"]) == ("new", "slower", ["the impl's source changed"])
    assert 0 < row["low_pct"] < row["change_pct"] < row["high_pct"]

    (run,) = saved_runs(tmp_path)
    assert {each["impl"]: len(each["processes"]) for each in run["results"]} == dict.fromkeys(
        ("old", "new"), row["a_processes"]
    )
    assert run_json(tmp_path, "compare", "latest", code=3) == comparison
    assert "* old" in kbench(tmp_path, "show", code=0).stdout

    calls = [line.split("|") for line in (tmp_path / "calls").read_text().splitlines()]
    turns = [
        (side, pid) for (side, pid), group in itertools.groupby(calls, lambda call: call[:2]) if len(list(group)) > 3
    ]
    # The first two processes only check. After them, each side leads in half of the pairs.
    leaders = [side for side, _ in list(dict.fromkeys(turns))[2::2]]
    assert leaders[:4] == ["old", "new", "old", "new"]
    assert [side for side, _ in turns[2:5]] == ["old", "new", "old"]
    assert {values for side, _, values in calls if side == "old"} == {
        values for side, _, values in calls if side == "new"
    }
    assert processes_in(tmp_path) == []


def test_the_command_for_an_inconclusive_row_runs_and_a_file_can_meet_itself(tmp_path):
    sum_impl(tmp_path / "my k.py")
    results = [simulation.result([[time]] * 2 + [[100.0]] * 2, 8, side) for side, time in (("a", 100.0), ("b", 150.0))]
    unsettled = simulation.run(results, duels=[ImplPair("vectorsum", "k", "a", "b")], sides=("my k.py", "my k.py"))
    store.save(unsettled, tmp_path / "unsettled.json")
    (row,) = run_json(tmp_path, "compare", "unsettled.json", "--strict", code=4)["rows"]
    assert row["settle"] == "kbench compare 'my k.py' 'my k.py' --op vectorsum --case size=8 --budget 30"
    # No load on the machine reaches this threshold.
    (row,) = run_json(tmp_path, *shlex.split(row["settle"])[1:], "--threshold=1e9%", "--device=cpu", code=0)["rows"]
    assert (row["verdict"], row["a_processes"]) == ("same", 4)
    assert {each["impl"] for each in saved_runs(tmp_path)[0]["results"]} == {"my k (A)", "my k (B)"}


def test_each_side_is_checked_first_and_while_it_is_timed(tmp_path):
    sum_impl(tmp_path / "a.py", "return x.sum() + 1e6 * (len(x) == 1)")
    body = "calls.append(len(x)); return x.sum() + 1e6 * (len(x) == 2 or calls.count(3) > 9)"
    sum_impl(tmp_path / "b.py", body, "calls = []")
    cases = [f"--case=size={size}" for size in (1, 2, 3)]
    rows = run_json(tmp_path, "compare", "a.py", "b.py", "--op=vectorsum", *cases, "--device=cpu", code=1)["rows"]
    assert [(row["case"]["size"], row["verdict"]) for row in rows] == [(2, "broken"), (3, "broken"), (1, "fixed")]
    assert "(timed)" in rows[1]["notes"][0]
    assert rows[2]["b_us"] > 0


def test_two_impl_names_and_one_that_cannot_run_here(tmp_path):
    (row,) = run_json(tmp_path, "compare", "fft", "triton_direct", "--case=0", "--device=cpu", code=1)["rows"]
    assert (row["op"], row["verdict"], row["b_status"]) == ("conv2d", "missing", "skipped")


def test_a_revision_is_measured_without_touching_the_working_tree_or_the_index(tmp_path):
    repository, folder = tmp_path / "my repo", tmp_path / "my repo/kernels"

    def state():
        files = (path for path in repository.rglob("*") if path.is_file())
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}

    sum_impl(
        folder / "impls/vectorsum/mine.py", "PAUSE and time.sleep(PAUSE); return x.sum()", "from _pause import PAUSE"
    )
    helper = write(folder / "impls/vectorsum/_pause.py", "PAUSE = 0.005")
    for name in ("untouched", "removed"):
        sum_impl(folder / f"impls/vectorsum/{name}.py")
    for args in (["init"], ["add", "."], ["commit", "-m", "slow"]):
        git(repository, *args)
    write(helper, "PAUSE = 0")
    git(repository, "commit", "-am", "quick")
    git(repository, "rm", "kernels/impls/vectorsum/removed.py")
    sum_impl(folder / "impls/vectorsum/added.py")

    before, env = state(), {"KBENCH_CACHE_DIR": str(tmp_path / "cache")}
    flags = ["--case=size=8", "--device=cpu", "--budget=100", "--out", tmp_path / "results"]
    rows = run_json(folder, "compare", "git:HEAD~1", *flags, env=env, code=1)["rows"]
    assert [(row["impl"], row["verdict"]) for row in rows] == [
        ("removed", "missing"),
        ("mine", "faster"),
        ("added", "new"),
    ]
    run_json(folder, "compare", "git:HEAD", "git:HEAD~1", "--impl=mine", *flags, env=env, code=3)
    run_json(repository, "compare", "git:HEAD~1", "kernels/impls/vectorsum/mine.py", *flags, env=env, code=0)
    assert "no such revision" in kbench(folder, "compare", "git:--all", env=env, code=2).stderr
    assert state() == before


def test_ctrl_c_saves_the_impls_that_are_done(tmp_path):
    sum_impl(tmp_path / "impls/histogram/k.py", "return torch.bincount(x, minlength=256)")
    sum_impl(tmp_path / "impls/vectorsum/k.py", "open('stalled', 'w'); time.sleep(999)")
    flags = ["--op=histogram", "--op=vectorsum", "--case=size=8", "--device=cpu", "--threshold=1e9%"]
    process = start(tmp_path, "compare", "k", "k", *flags)
    wait_for((tmp_path / "stalled").exists)
    process.send_signal(signal.SIGINT)
    stdout, _ = process.communicate()
    assert (process.returncode, saved_runs(tmp_path)[0]["complete"]) == (130, False)
    assert "1 same" in stdout
    assert processes_in(tmp_path) == []


@pytest.mark.gpu
def test_on_a_gpu_its_own_processes_are_not_taken_for_strangers(tmp_path):
    sum_impl(tmp_path / "twice.py", "x.sum(); return x.sum()")
    run_json(tmp_path, "compare", "torch", "twice.py", "--op=vectorsum", "--case=last", code=3)
    # An earlier test may have opened the GPU in this process, which is then the one other user.
    # Asking for the GPU's properties initialises torch.cuda, but opens no context.
    others = ["another process has"] * torch._C._cuda_hasPrimaryContext(0)
    for result in saved_runs(tmp_path)[0]["results"]:
        assert [each["message"].partition(" the GPU open")[0] for each in result["findings"]] == others
