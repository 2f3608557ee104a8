"""The commands around a nightly run, each in a process of its own, with real workers and the real clock."""

import subprocess

import pytest
from harness import commit, git, kbench, run_json, saved_runs, sum_impl, write

pytestmark = pytest.mark.real
ROW = ["vectorsum", "--impl=mine", "--case=size=8", "--device=cpu"]


def test_a_scheduled_run_reaches_the_history_and_the_report(tmp_path):
    sum_impl(tmp_path / "impls/vectorsum/mine.py")
    line = kbench(tmp_path, "schedule", "cron", *ROW, code=0).stdout.splitlines()[-1]
    subprocess.run(["/bin/sh", "-c", line.split(" ", 5)[-1]], cwd="/", check=True)
    (run,) = saved_runs(tmp_path)
    (series,) = run_json(tmp_path, "history", code=0)["series"]
    assert (series["impl"], series["case"], series["steps"]) == ("mine", {"size": 8}, [])
    kbench(tmp_path, "report", code=0)
    assert run["id"] in (tmp_path / "results/report.html").read_text()


def test_bisect_blames_no_commit_when_one_end_fails_its_test(tmp_path):
    git(tmp_path, "init")
    write(tmp_path / ".gitignore", "results\n__pycache__\n")
    sum_impl(tmp_path / "impls/vectorsum/mine.py")
    commit(tmp_path, "right")
    sum_impl(tmp_path / "impls/vectorsum/mine.py", "return x.sum() + 1")
    commit(tmp_path, "wrong")
    assert {result["status"] for result in run_json(tmp_path, "test", *ROW, code=1)["results"]} == {"wrong"}
    found = run_json(tmp_path, "bisect", *ROW, "--good=HEAD~1", code=4)
    assert (found["commit"], [probe["verdict"] for probe in found["probes"]]) == (None, ["broken"])
    assert "the result is off" in found["problem"]
    assert not found["problem"].endswith("..")
