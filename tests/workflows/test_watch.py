"""`kbench run --watch`. One process lives through all the saves, since starting one takes seconds."""

import contextlib
import os
import py_compile
import re
import signal
import subprocess

import pytest
from harness import COMMAND, environment, kbench, own_op, processes_in, saved_runs, sum_impl, wait_for, write

from kbench.engine.lock import gpu_lock, is_timing

SAVED, WAITING = r"Saved \S+ after", "Waiting for the next save"


@pytest.fixture
def watch(tmp_path):
    own_op(tmp_path)
    write(tmp_path / "impls/double/lib/pace.py", "PAUSE = 0.000\n")
    sum_impl(tmp_path / "impls/double/mine.py", "time.sleep(PAUSE)\nreturn x + x", top="from _pace import PAUSE")
    write(tmp_path / "impls/double/_pace.py", "from lib.pace import PAUSE\n")
    with watching(tmp_path) as started:
        yield started


@contextlib.contextmanager
def watching(tmp_path, *flags):
    """Gives a function that waits for a pattern, and returns all that was printed since its last call."""
    printed, seen = tmp_path / "printed", 0
    with printed.open("w") as file:
        command = [*COMMAND, "run", "double", "--watch", "--device=cpu", "--seeds=1", *flags]
        process = subprocess.Popen(command, cwd=tmp_path, env=environment(), stdout=file, stderr=file)

    def until(pattern):
        nonlocal seen
        wait_for(lambda: process.poll() is not None or re.search(pattern, printed.read_text()[seen:]))
        text = printed.read_text()[seen:]
        seen += len(text)
        assert re.search(pattern, text) and "Traceback" not in text, text
        return text

    try:
        yield process, until
    finally:
        process.kill()
        process.wait()


def test_each_save_is_measured_and_compared_with_the_last_and_the_best(tmp_path, watch):
    process, until = watch
    mine, helper, op = (
        tmp_path / name for name in ("impls/double/mine.py", "impls/double/lib/pace.py", "suites/double/op.py")
    )
    good, definition = mine.read_text(), op.read_text()
    text = until(SAVED)
    assert "v1 double torch: pass" in text and "v1 double mine: pass" in text

    # A helper, saved by rename with the size and the date that its bytecode has on record.
    py_compile.compile(helper, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    staged = write(helper.with_name(".staged"), "PAUSE = 0.003\n")
    os.utime(staged, ns=(helper.stat().st_atime_ns, helper.stat().st_mtime_ns))
    staged.replace(helper)
    text = until(SAVED)
    assert "v2 double mine: pass" in text and "double torch" not in text
    # On a busy host no verdict is certain, but the time is.
    assert re.search(r"1000 +[\d.]+ m?s +v1 \S+% \w+ +v1 \S+% \w+", text)
    assert saved_runs(tmp_path)[-1]["results"][0]["time_us"] >= 3000

    mine.write_text("def custom_kernel(data:\n")
    assert "SyntaxError" in until(SAVED)
    sum_impl(mine, "os.abort()")
    assert "v4 double mine: crash" in until(SAVED)
    mine.write_text('NEEDS = "luck"\n')
    assert "NEEDS must be" in until(WAITING)
    mine.unlink()
    until("Nothing to measure")

    sum_impl(mine, "open('spinning', 'w').close()\nwhile True: time.sleep(0.01)")
    wait_for((tmp_path / "spinning").exists)
    mine.write_text(good)
    text = until(SAVED)
    assert "starting again" in text and "v5 double mine: pass, same source as v2" in text
    assert re.search(r"ms +v2 \S+% \w+ +v\d ", text)

    op.write_text(definition + "def broken(:\n")
    assert "op.py, line" in until(WAITING)
    op.write_text(definition)
    until("Nothing to measure")

    # The op's workers were ready before this save, and must not be used after it.
    sum_impl(mine, "return x * 2")
    until(SAVED)
    op.write_text(definition.replace("2 * x", "3 * x"))
    text = until(SAVED)
    assert "v7 double mine: wrong, under a new definition" in text and "v7 double torch: wrong" in text
    op.write_text(definition)
    until(SAVED)

    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert not processes_in(tmp_path)
    best = re.search(r"Best of double mine on size=1000 .*: v[12568]\n  (\S+)", until("Best of"))
    assert "def custom_kernel" in (tmp_path / best[1]).read_text()
    runs = sorted(saved_runs(tmp_path), key=lambda run: run["started"])
    assert len(runs) == 8 and all(run["complete"] for run in runs)
    assert "--watch" in runs[0]["results"][0]["kernels_problem"]
    assert (tmp_path / f"results/logs/{runs[0]['id']}/double-mine/lib/pace.py").read_text() == "PAUSE = 0.000\n"


@pytest.mark.real
def test_a_save_in_a_library_is_measured_even_if_the_op_imports_it_too(tmp_path):
    write(tmp_path / "pyproject.toml", '[tool.kbench]\npythonpath = "src"')
    own_op(tmp_path, extra="import lib.api.ops")
    write(tmp_path / "src/lib/api/ops.py", "from ..factor import FACTOR\ndef double(x): return FACTOR * x")
    factor = write(tmp_path / "src/lib/factor.py", "FACTOR = 2")
    with watching(tmp_path, "--impl=lib.api.ops:double", "--stress=off") as (_, until):
        assert "v1 double lib.api.ops:double: pass" in until(SAVED)
        factor.write_text("FACTOR = 3")
        assert "v2 double lib.api.ops:double: wrong" in until(SAVED)


@pytest.mark.parametrize("flag", ["--slurm", "--device=cpu,cpu", "--resume=latest", "--json"])
def test_refusals(tmp_path, flag):
    message = kbench(tmp_path, "run", "vectorsum", "--watch", flag, code=2).stderr
    assert "--watch" in message and flag.partition("=")[0] in message


def test_a_waiting_watch_can_tell_that_the_gpu_was_taken(tmp_path, monkeypatch):
    monkeypatch.setenv("KBENCH_LOCK_DIR", str(tmp_path))
    assert not is_timing("GPU")
    with gpu_lock("GPU", timing=True, notice=print):
        assert is_timing("GPU")
    assert not is_timing("GPU")
