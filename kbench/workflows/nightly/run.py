"""What a night adds to a run: one at a time, a time budget, a verdict that is kept, and telling someone."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from kbench.records.comparison import Comparison
from kbench.records.schema import Night, Run
from kbench.records.store import Entries
from kbench.workflows.nightly.remeasure import load_past
from kbench.workflows.nightly.verdicts import attention, exit_code, judge

_NOTIFY_S = 120


class Overlap(Exception):
    pass


class OutOfTime(BaseException):
    """No Exception, so that nothing on the way takes it for an impl's failure."""


@contextlib.contextmanager
def only_night(folder: Path) -> Iterator[None]:
    """The kernel drops the lock when this process ends, however it ends."""
    descriptor = os.open(folder / ".night.lock", os.O_RDWR | os.O_CREAT, 0o666)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Overlap from None
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def within(budget_s: float | None) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise OutOfTime

    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, budget_s or 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def conclude(run: Run, entries: Entries, notice: Callable[[str], None]) -> Comparison:
    """Judge the night, and write the verdicts into it. Only a complete one adds to the baseline."""
    assert run.night
    past = load_past(run, entries, notice)
    if run.night.everything:
        present = {job.op for job in run.jobs} | run.whole_ops.keys()
        for result, _ in past.baseline.rows.values():
            if result.op not in present:
                run.whole_ops.setdefault(result.op, []).append(result.case)
    judgement = judge(run, past)
    run.night.exit_code = exit_code(run, judgement.comparison)
    run.night.attention = attention(judgement.comparison)
    if run.complete:
        for result, verdict in judgement.verdicts:
            result.verdict = verdict
        run.night.adopted = sum(each.verdict == "new" and each.role == "benchmark" for each in run.results)
        run.night.baseline = past.baseline.ids + [run.id] * bool(run.night.adopted)
    return judgement.comparison


def is_news(night: Night, before: Night | None) -> bool:
    if before is None:
        return night.exit_code != 0
    return before.unreported or (night.exit_code, night.attention) != (before.exit_code, before.attention)


def notify(command: str, summary: str, code: int) -> str | None:
    """Gives the cause if the command failed. What it prints must not end up in the JSON on stdout."""
    environment = {**os.environ, "KBENCH_EXIT_CODE": str(code)}
    with subprocess.Popen(
        command, shell=True, env=environment, stdin=subprocess.PIPE, stdout=sys.stderr, start_new_session=True
    ) as process:
        try:
            process.communicate(summary.encode(), _NOTIFY_S)
        except subprocess.TimeoutExpired:
            return f"did not end in {_NOTIFY_S} s"
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    return f"exited with {process.returncode}" if process.returncode else None
