"""Write a nightly run's summaries, and pass a changed verdict on to the command of --notify."""

import os
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kbench.engine.progress import Progress
from kbench.errors import NoAnswer, Stopped, UserError, os_error_text
from kbench.records import store
from kbench.records.comparison import Comparison
from kbench.records.schema import Nightly, Run
from kbench.report.nightly.junit import nightly_junit
from kbench.report.nightly.summary import nightly_markdown
from kbench.system.atomic import write_atomically
from kbench.system.outputs import make_folder, supersede, write_file
from kbench.text import Notice, encodable

_NOTIFY_S = 120


@dataclass(frozen=True)
class Delivery:
    """Where the verdict goes, besides the results folder."""

    summary: Path | None = None
    junit: Path | None = None
    notify: str | None = None


@dataclass
class NightlyOutcome:
    run: Run
    comparison: Comparison | None = None
    # None if nothing was saved.
    path: Path | None = None
    # What ended it early.
    error: UserError | NoAnswer | Stopped | None = None

    @property
    def exit_code(self) -> int:
        assert self.run.night
        return self.run.night.exit_code or 0


def withdraw_verdict(unstarted: Run, delivery: Delivery) -> None:
    """The last run's verdict must not stand for this one, which may yet hang or be killed."""
    assert unstarted.night
    night = msgspec.structs.replace(unstarted.night, exit_code=4, problem="it is still running, or was killed")
    for copy, data in _copies(NightlyOutcome(msgspec.structs.replace(unstarted, night=night)), delivery):
        supersede(copy, data)


def deliver(outcome: NightlyOutcome, delivery: Delivery, progress: Progress) -> None:
    assert outcome.run.night
    _save(outcome)
    for copy, data in _copies(outcome, delivery):
        write_file(copy, data, progress.notice)
    _add_step_summary(outcome, progress.warn)
    wanted = outcome.run.night.unreported and not isinstance(outcome.error, Stopped)
    if wanted and _notified(outcome, delivery, progress.warn) and outcome.path:
        outcome.run.night.unreported = False
        store.save(outcome.run, outcome.path)


def deliver_failure(
    outcome: NightlyOutcome, error: UserError | NoAnswer, delivery: Delivery, progress: Progress
) -> NightlyOutcome:
    """Each place gets the news whatever becomes of the others."""
    night = outcome.run.night
    assert night
    outcome.error = error
    night.exit_code, night.problem = 4 if isinstance(error, NoAnswer) else 2, encodable(str(error))
    try:
        _save(outcome)
    except (UserError, OSError):
        outcome.path, night.adopted = None, 0
    for copy, data in _copies(outcome, delivery):
        try:
            make_folder(copy.parent)
            write_file(copy, data, progress.notice)
        except (UserError, OSError):
            supersede(copy, data)
    _add_step_summary(outcome, progress.warn)
    _notified(outcome, delivery, progress.warn)
    return outcome


def deliver_again(path: Path, delivery: Delivery, notice: Notice) -> None:
    """The stored verdict of a run that has ended."""
    for copy, suffix in ((delivery.summary, ".md"), (delivery.junit, ".xml")):
        if copy:
            write_file(copy, path.with_suffix(suffix).read_bytes(), notice)


def _copies(outcome: NightlyOutcome, delivery: Delivery) -> list[tuple[Path, bytes]]:
    run, comparison = outcome.run, outcome.comparison
    summary = [(delivery.summary, nightly_markdown(run, comparison).encode())] if delivery.summary else []
    return summary + ([(delivery.junit, nightly_junit(run, comparison))] if delivery.junit else [])


def _save(outcome: NightlyOutcome) -> None:
    if path := outcome.path:
        store.save(outcome.run, path)
        for sibling, data in _copies(outcome, Delivery(path.with_suffix(".md"), path.with_suffix(".xml"))):
            write_atomically(sibling, data)


def _add_step_summary(outcome: NightlyOutcome, warn: Notice) -> None:
    if step := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(step).open("ab") as file:
                file.write(nightly_markdown(outcome.run, outcome.comparison).encode() + b"\n")
        except OSError as error:
            warn(f"Cannot add to GITHUB_STEP_SUMMARY: {os_error_text(error)}")


def is_news(now: Nightly, before: Nightly | None) -> bool:
    if before is None:
        return now.exit_code != 0
    return before.unreported or (now.exit_code, now.attention) != (before.exit_code, before.attention)


def _notified(outcome: NightlyOutcome, delivery: Delivery, warn: Notice) -> bool:
    if not delivery.notify:
        return False
    if failure := _run_command(delivery.notify, nightly_markdown(outcome.run, outcome.comparison), outcome.exit_code):
        warn(f"The command of --notify {failure}. The next nightly run will try again.")
    return not failure


def _run_command(command: str, summary: str, code: int) -> str | None:
    """Gives the cause if the command failed. What it prints must not end up in the JSON on stdout."""
    environment = {**os.environ, "KBENCH_EXIT_CODE": str(code)}
    with subprocess.Popen(
        command, shell=True, env=environment, stdin=subprocess.PIPE, stdout=2, start_new_session=True
    ) as process:
        try:
            process.communicate(summary.encode(), _NOTIFY_S)
        except subprocess.TimeoutExpired:
            return f"did not end in {_NOTIFY_S} s"
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    return f"exited with {process.returncode}" if process.returncode else None
