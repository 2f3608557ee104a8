"""No fault loses a run, and nothing outlives one."""

import csv
import os
import resource
import shutil
import signal
import subprocess
import threading

import pytest
from harness import (
    COMMAND,
    environment,
    kbench,
    own_op,
    processes_in,
    run_json,
    saved_runs,
    start,
    sum_impl,
    wait_for,
    write,
)

from kbench.engine.lock import gpu_lock
from kbench.engine.logs import HEAD_BYTES, TAIL_BYTES
from kbench.records import store
from kbench.records.lookup import open_run

FIVE_CASES = [f"--case=size={size}" for size in range(1, 6)]
STALLS_ON_THE_THIRD = """
    if len(x) == 3 and not os.path.exists("stalled"):
        subprocess.Popen(["sleep", "999"], start_new_session=True)
        open("stalled", "w").close()
        time.sleep(999)
    return x.sum()
"""


def interrupted(folder, number):
    sum_impl(folder / "k.py", STALLS_ON_THE_THIRD, "import subprocess")
    process = start(folder, "run", "vectorsum", "--impl=k.py", "--device=cpu", *FIVE_CASES)
    wait_for((folder / "stalled").exists)
    process.send_signal(number)
    stdout, stderr = process.communicate()
    wait_for(lambda: not processes_in(folder), 10)
    return process.returncode, stdout, stderr


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_stopped_run_keeps_its_results_and_is_resumed(tmp_path, number, code):
    returned, stdout, stderr = interrupted(tmp_path, number)
    (before,) = saved_runs(tmp_path)
    assert (returned, before["complete"], len(before["results"])) == (code, False, 2)
    if number != signal.SIGKILL:
        assert "The run is incomplete" in stdout
        assert f"kbench run --resume {before['id']}" in stderr
    after = run_json(tmp_path, "run", "--resume", "latest", code=0)
    assert saved_runs(tmp_path) == [after]
    assert after["complete"]
    assert after["results"][:2] == before["results"]
    assert [(each["case"]["size"], each["status"]) for each in after["results"]] == [(n, "pass") for n in range(1, 6)]
    assert len(list(csv.DictReader(next((tmp_path / "results").glob("*.csv")).open()))) == 5


def test_resuming_is_refused_when_the_source_the_method_or_the_gpu_differs(tmp_path):
    interrupted(tmp_path, signal.SIGINT)
    path, _ = open_run("latest", tmp_path / "results", pytest.fail)
    saved, source = path.read_text(), (tmp_path / "k.py").read_text()

    def refusal(*flags):
        return kbench(tmp_path, "run", "--resume", "latest", *flags, code=2).stderr

    assert "--cache" in refusal("--cache", "warm")
    (tmp_path / "k.py").write_text(source + "x = 1\n")
    assert "the source of k.py has changed" in refusal()
    (tmp_path / "k.py").write_text(source)
    assert path.read_text() == saved
    path.write_text(saved.replace('"uuid": null', '"uuid": "GPU-1234"'))
    assert "its GPU was GPU-1234" in refusal()
    path.write_text(saved.replace(store.load(path).jobs[0].op_hash, "0" * 16))
    assert "the definition of vectorsum has changed" in refusal()


@pytest.mark.real
def test_good_crash_hang_good_and_a_hang_does_not_cost_a_time_out_for_every_case(tmp_path):
    sum_impl(tmp_path / "a.py")
    sum_impl(tmp_path / "crash.py", "os.abort()")
    sum_impl(tmp_path / "hang.py", "while True: print('x' * 1000)")
    shutil.copy(tmp_path / "a.py", tmp_path / "b.py")
    impls = [f"--impl={name}.py" for name in ("a", "crash", "hang", "b")]
    run = run_json(tmp_path, "run", "vectorsum", *impls, *FIVE_CASES[:3], "--timeout=2", "--device=cpu", code=1)
    expected = ["pass"] * 3 + ["crash"] * 3 + ["timeout", "timeout", "skipped"] + ["pass"] * 3
    assert [result["status"] for result in run["results"]] == expected
    log = (tmp_path / run["results"][6]["log"]).read_bytes()
    assert HEAD_BYTES < len(log) < HEAD_BYTES + TAIL_BYTES + 100
    assert b"kbench left out" in log
    assert processes_in(tmp_path) == []


@pytest.mark.real
def test_a_crash_shows_even_if_a_forked_child_lives_on(tmp_path):
    sum_impl(tmp_path / "k.py", "os._exit(3) if os.fork() else time.sleep(999)")
    (result,) = run_json(tmp_path, "test", "vectorsum", "--impl=k.py", "--case=0", "--device=cpu", code=1)["results"]
    assert (result["status"], result["message"]) == ("crash", "its process exited with code 3")
    assert processes_in(tmp_path) == []


@pytest.mark.real
def test_a_case_too_large_for_memory_is_oom(tmp_path):
    own_op(tmp_path)
    run = run_json(tmp_path, "run", "vectorsum", "double", "--impl=torch", "--case=size=2^42", "--case=size=5", code=1)
    assert [result["status"] for result in run["results"]] == ["oom", "pass"] * 2


def test_an_out_folder_that_cannot_be_written_is_found_before_the_work(tmp_path):
    write(tmp_path / "taken", "")
    sum_impl(tmp_path / "k.py", top="open('ran', 'w')")
    for out in ("taken", "taken/below", "/proc/results"):
        assert out in kbench(tmp_path, "run", "vectorsum", "--impl=k.py", "--out", out, code=2).stderr
    assert not (tmp_path / "ran").exists()


def test_a_disk_that_fills_leaves_the_saved_results_whole(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (70_000, 70_000))

    cases = [f"--case=size={size}" for size in range(1, 40)]
    # The tag is in the file twice, and leaves room for only a few rows.
    command = [*COMMAND, "run", "vectorsum", "--impl=torch", "--device=cpu", f"--tag={'x' * 28_000}", *cases]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), preexec_fn=limit, capture_output=True, text=True)
    (run,) = saved_runs(tmp_path)
    assert (done.returncode, run["complete"]) == (2, False)
    assert "cannot save" in done.stderr.splitlines()[-1]
    assert run["results"]
    assert len(os.listdir(tmp_path / "results")) == 2  # noqa: PTH208


def test_two_runs_at_once_keep_separate_files(tmp_path):
    runs = [start(tmp_path, "run", "vectorsum", "--impl=torch", "--case=0", "--device=cpu") for _ in range(2)]
    assert [(run.communicate(), run.returncode)[1] for run in runs] == [0, 0]
    assert [run["complete"] for run in saved_runs(tmp_path)] == [True, True]


def test_the_gpu_lock_admits_one_timing_run_or_several_checking_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("KBENCH_LOCK_DIR", str(tmp_path))
    waiting, order = threading.Event(), []

    def time_too():
        with gpu_lock("GPU-1", timing=True, notice=lambda _: waiting.set()):
            order.append("second")

    thread = threading.Thread(target=time_too)
    with (
        gpu_lock("GPU-1", timing=False, notice=pytest.fail),
        gpu_lock("GPU-1", timing=False, notice=pytest.fail),
        gpu_lock("GPU-2", timing=True, notice=pytest.fail),
    ):
        thread.start()
        assert waiting.wait(60)
        order.append("first")
    thread.join()
    assert order == ["first", "second"]


EXTENSION = """
    import ctypes
    from torch.utils.cpp_extension import load_inline
    source = 'extern "C" int which() {{ return {number}; }}'
    path = load_inline("shared_name", source, is_python_module=False, no_implicit_headers=True)
    assert ctypes.CDLL(path).which() == {number}
"""


@pytest.mark.isolated
def test_impls_that_share_an_extension_name_run_their_own_code_even_after_a_killed_build(tmp_path):
    for number in (1, 2):
        sum_impl(tmp_path / f"k{number}.py", top=EXTENSION.format(number=number))
    args = ["run", "vectorsum", "--impl=k1.py", "--impl=k2.py", "--case=size=4", "--device=cpu", "--timeout=100"]
    env = {"TORCH_EXTENSIONS_DIR": str(tmp_path / "builds")}
    kbench(tmp_path, *args, env=env, code=0)
    builds = list((tmp_path / "builds").rglob("build.ninja"))
    assert len(builds) == 2
    for build in builds:
        build.with_name("lock").touch()
        build.with_name("shared_name.so").unlink()
    kbench(tmp_path, *args, env=env, code=0)


@pytest.mark.isolated
def test_a_failed_build_gives_the_compilers_message(tmp_path):
    sum_impl(tmp_path / "k.py", top=EXTENSION.format(number="undeclared"))
    env = {"TORCH_EXTENSIONS_DIR": str(tmp_path / "builds")}
    (result,) = run_json(tmp_path, "test", "vectorsum", "--impl=k.py", "--case=0", env=env, code=1)["results"]
    assert result["status"] == "error"
    assert "was not declared" in result["message"]
