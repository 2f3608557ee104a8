"""`kbench schedule`: each definition goes through its own checker, and its commands are run."""

import re
import shutil
import subprocess

import pytest
import yaml
from harness import commit, git, kbench, saved_runs, sum_impl, write

QUICK = ["vectorsum", "--impl=mine", "--case=size=8", "--device=cpu", "--threshold=100000%"]
AWKWARD = "our 100% \\%s 'kernels' $HOME é"


@pytest.fixture
def folder(tmp_path):
    sum_impl(tmp_path / AWKWARD / "impls/vectorsum/mine.py")
    return tmp_path / AWKWARD


def as_cron_reads_it(command):
    assert "%" not in re.sub(r"\\.", "", command)
    return re.sub(r"\\(.)", lambda match: "%" if match[1] == "%" else match[0], command)


def test_the_cron_line_runs_in_a_bare_environment(folder, tmp_path):
    line = kbench(folder, "schedule", "cron", *QUICK, "--at=3:05", "--tag=50% off", code=0).stdout.splitlines()[-1]
    *when, command = line.split(" ", 5)
    assert (when, sorted(path.name for path in folder.iterdir())) == (["5", "3", "*", "*", "*"], ["impls"])
    bare = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin", "SHELL": "/bin/sh"}
    done = subprocess.run(["/bin/sh", "-c", as_cron_reads_it(command)], cwd="/", env=bare, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert [(run["tag"], run["night"]["adopted"]) for run in saved_runs(folder)] == [("50% off", 1)]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_takes_the_units_as_they_were_meant(folder, tmp_path):
    for unit in ("service", "timer"):
        text = kbench(folder, "schedule", "systemd", f"--only={unit}", '--notify=mail -s "5%" a\\b', code=0).stdout
        write(tmp_path / f"kbench-nightly.{unit}", text)
    verify = ["systemd-analyze", "verify", "./kbench-nightly.service", "./kbench-nightly.timer"]
    done = subprocess.run(verify, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "kbench" in done.stdout + done.stderr) == (0, False), done.stderr
    read = subprocess.run(["env", "SYSTEMD_LOG_LEVEL=debug", *verify], cwd=tmp_path, capture_output=True, text=True)
    assert f"WorkingDirectory: {folder}\n" in read.stdout
    assert '"--notify=mail -s \\"5%\\" a\\\\b"' in read.stdout


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_actionlint_takes_the_workflow(folder):
    workflow = kbench(folder, "schedule", "github", "--notify=echo ${{ secrets.X }} $Y", code=0).stdout
    assert "${{ secrets" not in workflow
    done = subprocess.run(["actionlint", "-"], input=workflow, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_workflow_keeps_the_history_from_one_fresh_checkout_to_the_next(folder, tmp_path_factory):
    origin = folder.parent
    git(origin, "init")
    commit(origin, "first")
    workflow = kbench(folder, "schedule", "github", *QUICK, env={"PYTHONPATH": str(folder / "src")}, code=0).stdout
    assert "PYTHONPATH=src:" in workflow
    job = yaml.safe_load(workflow)["jobs"]["nightly"]
    for _ in range(2):
        temp = tmp_path_factory.mktemp("job ")
        git(temp, "clone", str(origin), "work")
        env = {**job["env"], "RUNNER_TEMP": str(temp), "HOME": str(temp), "PATH": "/usr/bin:/bin"}
        for step in (step for step in job["steps"] if "run" in step):
            done = subprocess.run(["bash", "-ec", step["run"]], cwd=temp / "work", env=env, capture_output=True)
            assert done.returncode == 0, done.stderr
    assert [run["results"][0]["verdict"] for run in saved_runs(temp)] == ["new", "same"]
    assert len(git(origin, "ls-tree", "--name-only", "kbench-results").split()) == 2
    assert (temp / "kbench/report.html").exists()


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ("cron --at 25:00", "give a time of day"),
        ("cron nihgtly", "Did you mean nightly?"),
        ("cron --budgte 5m", "No such option"),
        ("cron --budget soon", "give a time"),
        ("cron --partition gpu", "goes with --slurm"),
        ("cron --tag a\nb", "control character"),
        ("github --out elsewhere", "the workflow chooses"),
        ("slurm --gpus two", "give a number"),
    ],
)
def test_a_mistake_is_found_before_the_first_nightly_run(tmp_path, args, said):
    done = kbench(tmp_path, "schedule", *args.split(" "), code=2)
    assert (said in done.stderr, done.stdout) == (True, "")
