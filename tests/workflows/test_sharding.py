"""Runs that are spread over several devices, and over a real one-node Slurm."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import harness
import pytest
from harness import kbench, processes_in, run_json, saved_runs, start, sum_impl, wait_for, write

CASES = [f"--case=size={size}" for size in (8, 9, 10)]
ROWS = ["vectorsum", "--impl=torch", "--impl=mine", *CASES]
WAITING = """
    while len(x) == 9 and os.path.exists("wait"):
        with open("waiting", "w") as file:
            file.write(os.environ.get("SLURM_JOB_ID", "here"))
        time.sleep(0.05)
    return x.sum()
"""
SLURM_CONF = """
    ClusterName=test
    SlurmctldHost={host}(127.0.0.1)
    SlurmUser=root
    AuthType=auth/munge
    AuthInfo=socket={home}/munge.sock
    StateSaveLocation={home}
    SlurmdSpoolDir={home}/spool
    SlurmctldPidFile={home}/slurmctld.pid
    SlurmdPidFile={home}/slurmd.pid
    ProctrackType=proctrack/linuxproc
    TaskPlugin=task/none
    MpiDefault=none
    SelectType=select/cons_tres
    SelectTypeParameters=CR_CPU
    SchedulerParameters=sched_interval=1,batch_sched_delay=0
    SlurmdParameters=config_overrides
    KillWait=2
    NodeName={host} NodeAddr=127.0.0.1 CPUs=4
    PartitionName=nights Nodes=ALL Default=YES State=UP
"""
# The resolver gives no IPv4 address on a host whose only one is 127.0.0.1.
DAEMONS = """
    ip link set lo up && ip address add 127.0.0.2/8 dev lo || exit
    munged --foreground --force --key-file=key --socket="$PWD/munge.sock" --pid-file=munge.pid --seed-file=seed &
    while [ ! -S munge.sock ]; do sleep 0.1; done
    slurmctld -D & slurmd -D & wait
"""


def cases_by_shard(run):
    return {(result["case"]["size"], result["shard"]) for result in run["results"]}


@pytest.mark.real
def test_all_impls_of_a_case_stay_in_one_shard_and_a_nightly_run_is_judged_whole(tmp_path):
    sum_impl(tmp_path / "impls/vectorsum/mine.py")
    flags = ["nightly", *ROWS, "--device=cpu,cpu", "--threshold=900%"]
    run = run_json(tmp_path, *flags, code=0)
    assert (cases_by_shard(run), run["counts"]) == ({(8, 0), (9, 1), (10, 0)}, {"new": 6})
    assert [shard["environment"]["device"] for shard in run["shards"]] == [run["environment"]["device"]] * 2
    sum_impl(tmp_path / "impls/vectorsum/mine.py", "if len(x) == 9: time.sleep(0.02)\nreturn x.sum()")
    slower = [row for row in run_json(tmp_path, *flags, code=3)["rows"] if row["verdict"] == "slower"]
    assert [(row["impl"], row["case"], row["b_processes"] > 3) for row in slower] == [("mine", {"size": 9}, True)]


@pytest.mark.real
def test_ctrl_c_ends_every_shard_and_the_run_can_be_finished(tmp_path):
    sum_impl(tmp_path / "impls/vectorsum/mine.py", WAITING)
    write(tmp_path / "wait", "")
    running = start(tmp_path, "run", *ROWS, "--device=cpu,cpu")
    wait_for((tmp_path / "waiting").exists)
    running.send_signal(signal.SIGINT)
    running.communicate()
    assert running.returncode == 130
    wait_for(lambda: not processes_in(tmp_path))
    (tmp_path / "wait").unlink()
    run = run_json(tmp_path, "run", "--resume=latest", code=0)
    assert (run["complete"], len(run["results"]), len(cases_by_shard(run))) == (True, 6, 3)


def test_a_run_that_lost_a_shard_is_no_answer(tmp_path):
    sum_impl(tmp_path / "impls/vectorsum/mine.py", WAITING)
    write(tmp_path / "wait", "")
    running = start(tmp_path, "run", "vectorsum", "--impl=mine", *CASES[:2], "--device=cpu,cpu")
    wait_for((tmp_path / "waiting").exists)
    for pid in processes_in(tmp_path):
        with contextlib.suppress(OSError):
            if b"/1.json" in Path(f"/proc/{pid}/cmdline").read_bytes():
                os.kill(pid, signal.SIGKILL)
    shown, said = running.communicate()
    assert (running.returncode, "1 pass" in shown, "did not finish" in said) == (4, True, True)
    wait_for(lambda: not processes_in(tmp_path))


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--device cpu,cuda:0", "a list such as"),
        pytest.param("--device 98,99", "--device cuda:98: torch sees", marks=pytest.mark.real),
        ("--shards 2", "goes with --slurm"),
        ("--slurm --device all", "which chooses the GPUs"),
        ("--slurm --time never", "give a time"),
        ("--slurm", "is not on the PATH"),
    ],
)
def test_bad_usage(tmp_path, flags, said):
    assert said in kbench(tmp_path, "run", "vectorsum", *flags.split(), env={"PATH": str(tmp_path)}, code=2).stderr


@pytest.fixture(scope="module")
def cluster():
    """In a network namespace of its own, so that it can neither meet a real cluster nor be reached."""
    programs = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare", "nsenter")
    if not all(map(shutil.which, programs)) or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("needs Slurm and munge, and the right to make a network namespace")
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="slurm") as name, (Path(name) / "log").open("w") as log:
        home = Path(name)
        conf = write(home / "slurm.conf", SLURM_CONF.format(home=home, host=socket.gethostname().partition(".")[0]))
        (home / "key").write_bytes(os.urandom(128))
        (home / "key").chmod(0o600)
        options = {"cwd": home, "stdout": log, "stderr": log, "start_new_session": True}
        daemons = subprocess.Popen(["unshare", "--net", "env", f"SLURM_CONF={conf}", "sh", "-c", DAEMONS], **options)
        inside = ["nsenter", f"--net=/proc/{daemons.pid}/ns/net", "env", f"SLURM_CONF={conf}"]

        def slurm(*command, **options):
            return subprocess.run([*inside, *command], capture_output=True, text=True, **options).stdout.strip()

        try:
            wait_for((home / "munge.sock").exists, 30)
            wait_for(lambda: slurm("sinfo", "--noheader", "--format=%t") == "idle", 60)
            yield inside, slurm
            slurm("scancel", "--partition=nights")
            wait_for(lambda: not slurm("squeue", "--noheader"))
        finally:
            os.killpg(daemons.pid, signal.SIGKILL)
            daemons.wait()


@pytest.fixture
def slurm(cluster, monkeypatch):
    monkeypatch.setattr(harness, "COMMAND", [*cluster[0], *harness.COMMAND])
    return cluster[1]


@pytest.mark.xdist_group("slurm")
@pytest.mark.real
def test_a_lost_shard_leaves_an_incomplete_nightly_run_that_resume_finishes(tmp_path, slurm):
    folder = tmp_path / "our kernels"
    sum_impl(folder / "impls/vectorsum/mine.py", WAITING)
    write(folder / "wait", "")
    running = start(folder, "nightly", *ROWS, "--slurm", "--gpus=0", "--shards=2", "--partition=nights", "--time=5m")
    wait_for(lambda: (folder / "waiting").exists() and (folder / "waiting").read_text())
    assert set(slurm("squeue", "--noheader", "--format=%P %l").split("\n")) == {"nights 5:00"}
    slurm("scancel", slurm("squeue", "--noheader", "--format=%i").split()[0].partition("_")[0] + "_1")
    _, said = running.communicate()
    assert (running.returncode, "did not finish" in said, "kbench nightly --resume" in said) == (4, True, True)
    (before,) = saved_runs(folder)
    assert ([shard["complete"] for shard in before["shards"]], before["night"]["adopted"]) == ([True, False], 0)

    (folder / "wait").unlink()
    run = run_json(folder, "nightly", "--resume=latest", code=0)
    assert (cases_by_shard(run), run["night"]["adopted"]) == ({(8, 0), (9, 2), (10, 0)}, 6)
    assert run["results"][0]["samples_us"] == before["results"][0]["samples_us"]


@pytest.mark.xdist_group("slurm")
@pytest.mark.real
def test_shards_overlap_their_jobs_on_as_many_cpus_and_stream_each_result_once(tmp_path, slurm):
    for number in range(33):
        sum_impl(tmp_path / f"many/k{number}.py", top="assert os.environ['SLURM_CPUS_PER_TASK'] == '2'")
    flags = ["--slurm", "--gpus=0", "--shards=2", "--jobs=2", "--quick", "--jsonl", "--stress=off"]
    done = kbench(tmp_path, "run", "vectorsum", "--impl=many", CASES[0], *flags, code=0)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert sorted(each["impl"] for each in lines) == sorted(f"k{number}" for number in range(33))
    assert {(each["shard"], len(each["processes"])) for each in lines} == {(0, 1), (1, 1)}


@pytest.mark.xdist_group("slurm")
@pytest.mark.real
def test_ctrl_c_cancels_the_jobs(tmp_path, slurm):
    sum_impl(tmp_path / "impls/vectorsum/mine.py", WAITING)
    write(tmp_path / "wait", "")
    running = start(tmp_path, "run", *ROWS, "--slurm", "--device=cpu", "--shards=2")
    wait_for((tmp_path / "waiting").exists)
    running.send_signal(signal.SIGINT)
    running.communicate()
    assert running.returncode == 130
    wait_for(lambda: not slurm("squeue", "--noheader"), 60)
    assert "Slurm refused" in kbench(tmp_path, "run", *ROWS, "--slurm", "--partition=none", code=2).stderr


@pytest.mark.xdist_group("slurm")
@pytest.mark.real
def test_the_batch_script_runs_a_nightly_run_and_queues_the_next(tmp_path, slurm):
    folder = tmp_path / "our kernels"
    sum_impl(folder / "impls/vectorsum/mine.py")
    flags = ["vectorsum", "--impl=mine", "--case=size=8", "--device=cpu", "--gpus=0", "--at=23:59"]
    write(tmp_path / "night.sh", kbench(folder, "schedule", "slurm", *flags, code=0).stdout)
    slurm("sbatch", "night.sh", cwd=tmp_path)
    wait_for(lambda: slurm("squeue", "--noheader", "--format=%r") == "BeginTime")
    assert slurm("squeue", "--noheader", "--format=%S").endswith("T23:59:00")
    assert "now the baseline" in (tmp_path / "kbench-nightly.log").read_text()
    slurm("scancel", "--name=kbench-nightly")
