"""`kbench nightly` and `kbench bisect`, with real workers."""

import json
import signal
import xml.etree.ElementTree as ET

import pytest
from harness import commit, git, kbench, processes_in, run_json, saved_runs, start, sum_impl, wait_for, write
from stored_runs import nightly_run

SUITE = 'schema = 1\nthreshold = "20%"\n[ops.vectorsum]\nimpls = ["mine"]\ncases = [{ size = 8 }]\n'
NOTIFY = '--notify=echo "exit $KBENCH_EXIT_CODE" >> told; cat >> told; echo chatter'
WAITING = "while os.path.exists('wait'): open('waiting', 'w').close(); time.sleep(0.05)\nreturn x.sum()"


def taking(folder, seconds, answer="x.sum()"):
    sum_impl(folder / "impls/vectorsum/mine.py", f"time.sleep({seconds}); return {answer}")


def told(folder):
    return [line for line in (folder / "told").read_text().splitlines() if line.startswith("exit")]


def test_a_regression_stays_red_until_it_is_accepted_and_a_failure_until_it_is_fixed(tmp_path):
    write(tmp_path / "suites/nightly.toml", SUITE)
    nightly = ["nightly", "--device=cpu", NOTIFY, "--junit=ci/junit.xml", "--summary=ci/summary.md"]
    taking(tmp_path, 0.001)
    assert "This run is now the baseline" in kbench(tmp_path, *nightly, code=0).stdout
    done = kbench(tmp_path, *nightly, "--quiet", code=0)
    assert (done.stdout, done.stderr, (tmp_path / "told").exists()) == ("", "", False)

    taking(tmp_path, 0.02)
    step = write(tmp_path / "step.md", "earlier\n")
    run = run_json(tmp_path, *nightly, env={"GITHUB_STEP_SUMMARY": str(step)}, code=3)
    (row,), (result,) = run["rows"], run["results"]
    assert (row["verdict"], "the impl's source changed" in row["notes"]) == ("slower", True)
    assert len(result["processes"]) == 3 + result["remeasured"] > 3
    summary = (tmp_path / "ci/summary.md").read_text()
    assert ("Regression: 1 slower" in summary, step.read_text()) == (True, f"earlier\n{summary}\n")
    assert (tmp_path / "told").read_text() == f"exit 3\n{summary}"
    assert [each.get("type") for each in ET.parse(tmp_path / "ci/junit.xml").iter("failure")] == ["slower"]
    shown = kbench(tmp_path, *nightly, "--quiet", code=3).stdout
    assert "kbench baseline accept vectorsum --impl mine --note WHY" in shown
    assert run_json(tmp_path, "compare", "baseline", "latest")["rows"][0]["change_pct"] > 100

    kbench(tmp_path, "baseline", "accept", "vectorsum", "--impl", "mine", "--note", "more exact", code=0)
    kbench(tmp_path, *nightly, "--keep=1", "--report=r.html", code=0)
    # The first nightly run, the accepted one, the record of accepting it, and this one.
    assert [each["kind"] for each in saved_runs(tmp_path)] == ["nightly", "nightly", "baseline", "nightly"]
    assert "nothing needs attention" in (tmp_path / "r.html").read_text()

    taking(tmp_path, 0, "x.sum() + 1")
    assert "Failing: 1 broken" in kbench(tmp_path, *nightly, code=1).stdout
    assert "cannot be accepted" in kbench(tmp_path, "baseline", "accept", "--note=please", code=2).stderr

    write(tmp_path / "suites/nightly.toml", SUITE + "[")
    assert "suites/nightly.toml, line" in kbench(tmp_path, *nightly, code=2).stderr
    assert ET.parse(tmp_path / "ci/junit.xml").getroot().get("errors") == "1"
    assert told(tmp_path) == ["exit 3", "exit 0", "exit 1", "exit 2"]


@pytest.mark.real
def test_a_nightly_run_that_is_cut_short_is_no_baseline_and_can_be_finished(tmp_path):
    write(tmp_path / "suites/nightly.toml", SUITE)
    sum_impl(tmp_path / "impls/vectorsum/mine.py", WAITING)
    write(tmp_path / "wait", "")
    first = start(tmp_path, "nightly", "--device=cpu")
    wait_for((tmp_path / "waiting").exists)
    assert "another nightly run is still running" in kbench(tmp_path, "nightly", code=4).stderr
    first.send_signal(signal.SIGKILL)
    first.communicate()
    wait_for(lambda: not processes_in(tmp_path))
    assert "has no baseline" in kbench(tmp_path, "baseline", code=2).stderr
    assert "is incomplete" in kbench(tmp_path, "baseline", "set", "latest", code=2).stderr
    assert "kbench nightly --resume" in kbench(tmp_path, "run", "--resume=latest", code=2).stderr

    done = kbench(tmp_path, "nightly", "--resume=latest", "--budget=4s", "--notify=exit 7", "--junit=j.xml", code=4)
    assert "time budget ran out" in done.stdout
    assert "--notify exited with 7" in done.stderr
    assert ET.parse(tmp_path / "j.xml").getroot().get("errors") == "1"
    assert (processes_in(tmp_path), saved_runs(tmp_path)[0]["night"]["unreported"]) == ([], True)

    (tmp_path / "wait").unlink()
    assert "now the baseline" in kbench(tmp_path, "nightly", "--resume=latest", NOTIFY, code=0).stdout
    assert (told(tmp_path), len(run_json(tmp_path, "baseline", "show")["rows"])) == (["exit 0"], 1)


def test_a_nightly_run_that_measures_nothing_is_not_green(tmp_path):
    sum_impl(tmp_path / "impls/vectorsum/mine.py", top="def supports_case(size): return False")
    done = kbench(tmp_path, "nightly", "vectorsum", "--impl=mine", "--device=cpu", "--junit=j.xml", code=4)
    assert "Nothing was measured" in done.stdout
    assert ET.parse(tmp_path / "j.xml").getroot().get("errors") == "1"


def test_a_nightly_run_that_lost_its_gpu_does_not_start_again_on_the_cpu(tmp_path):
    nightly_run(tmp_path, 0, {"k": 100})
    done = kbench(tmp_path, "nightly", NOTIFY, env={"CUDA_VISIBLE_DEVICES": ""}, code=2)
    assert ("no GPU was found" in done.stderr, told(tmp_path)) == (True, ["exit 2"])
    kbench(tmp_path, "report", code=0)
    assert "no GPU was found" in (tmp_path / "results/report.html").read_text()


def test_a_nightly_run_that_cannot_save_anything_still_tells(tmp_path):
    write(tmp_path / "results", "in the way")
    assert "it is a file" in kbench(tmp_path, "nightly", NOTIFY, "--junit=j.xml", code=2).stderr
    assert (told(tmp_path), ET.parse(tmp_path / "j.xml").getroot().get("errors")) == (["exit 2"], "1")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("threshold = 0.05", "line 2: threshold = 0.05 could mean 0.05% or 5%"),
        ('threshold = "much"', "line 2: threshold = much: give a percentage"),
        ('budget = "soon"', "line 2: budget = soon: give a time"),
        ("keep = 0", "line 2: 'keep'"),
        ('[thresholds]\nconv2 = "5%"', "line 3: unknown op 'conv2'. Did you mean conv2d?"),
        ('[thresholds]\n"conv2d/ftf" = "5%"', "line 3: unknown conv2d impl 'ftf'"),
        ('[thresholds]\nconv2d.fft = "5%"', 'line 3: write an impl\'s threshold as "conv2d/IMPL"'),
        ("[thresholds]\nconv2d = true", "line 3: conv2d = True: give a percentage"),
    ],
)
def test_a_bad_setting_names_its_line(tmp_path, text, said):
    write(tmp_path / "suites/nightly.toml", f"schema = 1\n{text}\n")
    done = kbench(tmp_path, "nightly", code=2)
    assert (f"suites/nightly.toml, {said}" in done.stderr, done.stdout, saved_runs(tmp_path)) == (True, "", [])


def test_a_suites_extension_may_be_in_capitals(tmp_path):
    write(tmp_path / "NIGHT.TOML", 'budget = "soon"')
    assert "NIGHT.TOML, line 1" in kbench(tmp_path, "nightly", "NIGHT.TOML", code=2).stderr


def test_bisect_finds_a_commit_in_a_package_and_leaves_the_working_tree_alone(tmp_path):
    git(tmp_path, "init")
    write(tmp_path / ".gitignore", "results\n__pycache__\n")
    sum_impl(tmp_path / "impls/vectorsum/mine.py", "time.sleep(team.PAUSE); return x.sum()", "import team")
    pauses = {"first": "0", "unfinished": "(", "innocent": "0.0", "guilty": "0.01", "later": "0.010"}
    hashes = {}
    for subject in ("first", "innocent", "unfinished", "guilty", "later"):
        write(tmp_path / "src/team/__init__.py", f"PAUSE = {pauses[subject]}")
        hashes[subject] = commit(tmp_path, subject)
    for day, (subject, time_us) in enumerate([("first", 100), ("later", 10_000)]):
        nightly_run(tmp_path, day, {"mine": time_us}, git_commit=hashes[subject], row={"imports_hash": subject})
    write(tmp_path / "src/team/__init__.py", "PAUSE = None")
    before = git(tmp_path, "status", "--porcelain"), git(tmp_path, "reflog")

    env = {"PYTHONPATH": str(tmp_path / "src")}
    done = kbench(tmp_path, "bisect", "--device=cpu", "--json", env=env, code=4)
    found = json.loads(done.stdout)
    assert "a module that it imports" in done.stderr
    assert ([each["subject"] for each in found["candidates"]], found["commit"]) == (["unfinished", "guilty"], None)
    assert found["change_pct"] > 100
    assert (git(tmp_path, "status", "--porcelain"), git(tmp_path, "reflog")) == before

    git(tmp_path, "checkout", "--force", hashes["innocent"])
    write(tmp_path / "src/team/__init__.py", "PAUSE = 0.01")
    culprit = commit(tmp_path, "again")
    flags = ["vectorsum", "--impl=mine", "--good=HEAD~1", "--device=cpu"]
    assert f"{culprit[:12]} again" in kbench(tmp_path, "bisect", *flags, env=env, code=0).stdout
    assert "not an earlier commit" in kbench(tmp_path, "bisect", *flags, "--bad=HEAD~2", env=env, code=2).stderr


@pytest.mark.gpu
@pytest.mark.parametrize(("device", "places"), [("all", ["cuda:0"]), ("0,0", ["cuda:0", "cuda:0"])])
def test_a_nightly_run_over_the_gpus(tmp_path, device, places):
    flags = ["vectorsum", "--impl=collector", "--impl=torch", "--case=0", "--case=last", f"--device={device}"]
    run = run_json(tmp_path, "nightly", *flags, env={"CUDA_VISIBLE_DEVICES": "0"}, code=0)
    assert [shard["place"] for shard in run["shards"]] == places
    assert {shard["environment"]["uuid"] for shard in run["shards"]} == {run["environment"]["uuid"]}
    assert (run["counts"], all(result["limit"] for result in run["results"])) == ({"new": 4}, True)
