"""With a regression in the code, no loss of a file makes a gate green.

Each test draws some losses. Set EVERY_LOSS=1 to try them all, which takes minutes.
"""

import contextlib
import errno
import fcntl
import json
import os
import random
import shutil
import stat
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
from harness import commit, git, kbench, own_op, sum_impl, write

NIGHTLY = ["nightly", "--device=cpu", "--junit=ci/junit.xml", "--summary=ci/summary.md", "--notify=touch told"]
RUN = ["run", "nightly", "--device=cpu"]
SLOW, QUICK = 0.02, 0.001


def taking(folder, seconds):
    """Only the larger case changes, so a gate that loses its list of cases sees nothing."""
    write(folder / "impls/double/_pause.py", f"PAUSE = float({seconds})")
    body = "time.sleep(PAUSE if len(x) == 16 else 0.001); return x + x"
    sum_impl(folder / "impls/double/torch.py", body, "from _pause import PAUSE")


def project(folder, *steps):
    own_op(folder, cases="benchmark = [{ size = 16 }]")
    write(folder / "suites/nightly.toml", "schema = 1\n[ops.double]\n")
    for step in steps:
        if isinstance(step, float):
            taking(folder, step)
        else:
            kbench(folder, *step)
    taking(folder, SLOW)
    (folder / "told").unlink(missing_ok=True)


def assert_red_everywhere(folder):
    junit, summary = folder / "ci/junit.xml", folder / "ci/summary.md"
    if junit.is_file() and junit.stat().st_size:
        root = ET.parse(junit).getroot()
        assert int(root.get("errors")) + int(root.get("failures"))
    assert not (summary.is_file() and "Green" in summary.read_text())
    assert (folder / "told").exists()


def remove(path, _):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def cut(path, rng):
    os.truncate(path, rng.randrange(path.stat().st_size or 1))


def empty(path, _):
    os.truncate(path, 0)


def zero_a_block(path, rng):
    data = path.read_bytes()
    start = rng.randrange(len(data) or 1)
    path.write_bytes((data[:start] + bytes(64) + data[start + 64 :])[: len(data)])


def block(path, rng):
    """Modes do not bind root, so a folder takes a file's place, and a file a folder's."""
    was_folder = path.is_dir()
    remove(path, rng)
    path.touch() if was_folder else path.mkdir()


def losses(folder, seed, count):
    """Yields after each, and then puts the folder back. Every JSON file gets one, and `count` more are drawn."""
    rng, saved = random.Random(seed), shutil.copytree(folder, folder.with_name("saved"))
    paths = sorted(path for path in folder.rglob("*") if not {".git", "__pycache__"} & set(path.parts))
    kinds = [remove, block, cut, empty, zero_a_block]
    every = [(path, kind) for path in paths for kind in kinds[: 2 if path.is_dir() else None]]
    chosen = [(path, rng.choice(kinds)) for path in paths if path.suffix == ".json"] + rng.sample(every, count)
    for path, damage in every if os.environ.get("EVERY_LOSS") else chosen:
        damage(path, rng)
        yield f"{damage.__name__} {path.relative_to(folder)}"
        shutil.rmtree(folder)
        shutil.copytree(saved, folder)


@pytest.fixture(autouse=True)
def no_built_in_ops(monkeypatch, tmp_path):
    """A suite that falls back to everything would take minutes."""
    write(tmp_path / "built-in/suites/nightly.toml", "schema = 1")
    for module in ("kbench.problems.files", "kbench.system.paths", "kbench.engine.plan"):
        monkeypatch.setattr(f"{module}.BUILTIN_ROOT", tmp_path / "built-in")
    monkeypatch.setenv("KBENCH_CACHE_DIR", str(tmp_path / "work/cache"))


@pytest.mark.parametrize(
    "steps",
    [
        [QUICK, NIGHTLY],
        [QUICK, NIGHTLY, NIGHTLY],
        [SLOW, NIGHTLY, QUICK, NIGHTLY, ["baseline", "set"]],
        [SLOW, NIGHTLY, QUICK, NIGHTLY, ["baseline", "accept", "--note=faster"]],
        [SLOW, NIGHTLY, QUICK, RUN, ["baseline", "set", "latest"], NIGHTLY],
    ],
    ids=["first run", "second run", "set", "accept", "set and used"],
)
def test_a_nightly_run_is_red_whatever_one_thing_is_lost(tmp_path, steps):
    project(folder := tmp_path / "work", *steps)
    kbench(shutil.copytree(folder, tmp_path / "whole"), *NIGHTLY, code=3)
    for loss in losses(folder, seed=len(steps), count=4):
        # A folder that has gone altogether looks like a first run.
        flags = ["--require-baseline"] * (loss == "remove results")
        for _ in range(2):
            assert kbench(folder, *NIGHTLY, *flags).returncode, loss
            assert_red_everywhere(folder)


def test_a_comparison_of_stored_runs_is_red_whatever_one_thing_is_lost(tmp_path):
    project(folder := tmp_path / "work", QUICK, [*RUN, "--tag=main"], SLOW, [*RUN, "--tag=change"])
    kbench(folder, "compare", "main", "change", code=3)
    for loss in losses(folder, seed=1, count=20):
        for names in ([], ["main", "change"], ["main", "latest"]):
            assert kbench(folder, "compare", *names).returncode, (loss, names)


def test_a_comparison_with_a_revision_is_red_whatever_one_thing_is_lost(tmp_path):
    project(folder := tmp_path / "work")
    (folder / "suites/nightly.toml").unlink()
    taking(folder, QUICK)
    git(folder, "init")
    commit(folder, "quick")
    taking(folder, SLOW)
    command = ["compare", "git:HEAD", "--case=size=16", "--device=cpu", f"--out={tmp_path}/results"]
    kbench(folder, *command, code=3)
    for loss in losses(folder, seed=2, count=8):
        assert kbench(folder, *command).returncode, loss


@pytest.mark.parametrize(
    "edit",
    [
        lambda run: run.update(complete=False),
        lambda run: run.update(results=[]),
        lambda run: run["results"][0].update(verdict=None),
        lambda run: run["results"][0].update(time_us=0),
        lambda run: run["results"][0].update(time_us=None),
    ],
)
def test_a_baseline_that_is_still_json_but_not_whole_is_named(tmp_path, edit):
    project(folder := tmp_path / "work", QUICK, NIGHTLY)
    (path,) = folder.glob("results/*.json")
    edit(run := json.loads(path.read_text()))
    path.write_text(json.dumps(run))
    done = kbench(folder, *NIGHTLY)
    assert (done.returncode in (2, 4), path.stem in done.stdout + done.stderr) == (True, True)


def test_a_damaged_pin_is_named_until_there_is_a_new_one_and_other_damage_stops_nothing(tmp_path):
    project(folder := tmp_path / "work", SLOW, NIGHTLY, NIGHTLY, RUN, [*RUN, "--tag=good"])
    paths = sorted(folder.glob("results/*.json"), key=lambda path: json.loads(path.read_text())["started"])
    paths[1].unlink()
    os.truncate(paths[2], 0)
    kbench(folder, *NIGHTLY, code=0)
    before = set(folder.glob("results/*.json"))
    kbench(folder, "baseline", "set", "good", code=0)
    (pin,) = set(folder.glob("results/*.json")) - before
    os.truncate(pin, 300)
    for command in (["baseline"], NIGHTLY, ["compare", "baseline", "good"]):
        assert pin.name in kbench(folder, *command, code=2).stderr
    kbench(folder, "baseline", "set", "good", code=0)
    kbench(folder, *NIGHTLY, code=0)


@pytest.mark.parametrize("left", [None, 'inputs = ["x"]'])
def test_a_list_of_cases_that_has_gone_does_not_give_way_to_the_default(tmp_path, left):
    project(folder := tmp_path / "work", QUICK)
    (op := folder / "suites/double/op.py").write_text(op.read_text().replace("generate(size,", "generate(size=4,"))
    kbench(folder, *NIGHTLY, code=0)
    cases = folder / "suites/double/cases.toml"
    cases.write_text(left) if left else cases.unlink()
    assert "cases.toml is gone or lists no cases" in kbench(folder, *NIGHTLY, code=2).stderr
    write(cases, "benchmark = [{ size = 4 }]")
    kbench(folder, *NIGHTLY, code=0)


def test_a_folder_that_has_gone_is_a_first_run_unless_a_baseline_is_required(tmp_path):
    project(folder := tmp_path / "work")
    for _ in range(2):
        assert "has no baseline" in kbench(folder, *NIGHTLY, "--require-baseline", code=2).stderr
    kbench(folder, *NIGHTLY, code=0)
    kbench(folder, *NIGHTLY, "--require-baseline", code=0)


def test_a_suite_that_has_gone_does_not_give_way_to_the_built_in_one(tmp_path):
    project(folder := tmp_path / "work", QUICK)
    write(folder / "suites/nightly.toml", "schema = 1\n[ops.double]\ncases = [{ size = 4 }]")
    kbench(folder, *NIGHTLY, code=0)
    (folder / "suites/nightly.toml").unlink()
    assert "suites/nightly.toml is gone" in kbench(folder, *NIGHTLY, code=2).stderr
    write(folder / "suites/nightly.toml", "schema = 1")
    kbench(folder, *NIGHTLY, code=0)


def test_a_run_that_overlaps_another_says_so_everywhere(tmp_path):
    project(folder := tmp_path / "work", SLOW, NIGHTLY)
    with (folder / "results/.night.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "still running" in kbench(folder, *NIGHTLY, code=4).stderr
    assert_red_everywhere(folder)
    assert "another nightly run" in (folder / "ci/summary.md").read_text()


@pytest.mark.parametrize("flag", ["--threshold=much", "--resume=nothing", "--report=ci"])
def test_a_run_that_is_refused_says_so_everywhere(tmp_path, flag):
    project(folder := tmp_path / "work", SLOW, NIGHTLY)
    kbench(folder, *NIGHTLY, flag, code=2)
    assert_red_everywhere(folder)


@pytest.mark.parametrize("writes", [0, 2, 4, 7, 9, 11])
def test_a_disk_that_fills_at_any_write_leaves_no_green(tmp_path, monkeypatch, writes):
    project(folder := tmp_path / "work", SLOW, NIGHTLY)
    room = iter(range(writes))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    assert "No space left" in kbench(folder, *NIGHTLY, code=2).stderr
    assert_red_everywhere(folder)


def test_while_it_runs_the_last_verdict_does_not_stand(tmp_path):
    project(folder := tmp_path / "work", SLOW, NIGHTLY)
    sum_impl(folder / "impls/double/torch.py", "return x + x", "import shutil; shutil.copy('ci/summary.md', 'seen')")
    kbench(folder, *NIGHTLY, code=0)
    assert "still running, or was killed" in (folder / "seen").read_text()
    (folder / "ci/summary.md").write_text("another day's")
    kbench(folder, *NIGHTLY, "--resume=latest", code=0)
    assert "Green" in (folder / "ci/summary.md").read_text()


def test_a_group_can_share_the_folder(tmp_path, monkeypatch):
    (tmp_path / "work/results").mkdir(parents=True)
    (tmp_path / "work/results").chmod(0o2775)
    with contextlib.ExitStack() as stack:
        stack.callback(os.umask, os.umask(0o022))
        project(folder := tmp_path / "work")
        sum_impl(folder / "impls/double/torch.py", "return x + x", "print('for the log')")
        kbench(folder, *NIGHTLY, code=0)
    assert all((folder / "results" / name).stat().st_mode & stat.S_IWGRP for name in (".night.lock", "logs"))

    # Another user's lock, as 0.1.0 left it.
    def opened(path, flags, *args, real=os.open, **options):
        if Path(path).name == ".night.lock" and flags & os.O_RDWR:
            raise PermissionError
        return real(path, flags, *args, **options)

    monkeypatch.setattr(os, "access", lambda path, mode: Path(path).name != ".night.lock")
    monkeypatch.setattr(os, "open", opened)
    kbench(folder, *NIGHTLY, code=0)
