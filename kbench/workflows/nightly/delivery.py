"""Write a nightly run's summaries, and pass a changed verdict on to the command of --notify."""

import os
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from kbench.engine.progress import Progress
from kbench.errors import Stopped, UserError, os_error_text
from kbench.records import store
from kbench.records.comparison import Comparison
from kbench.records.schema import Nightly, Run
from kbench.report.nightly.junit import nightly_junit
from kbench.report.nightly.summary import nightly_markdown
from kbench.system.atomic import write_atomically
from kbench.system.outputs import write_file
from kbench.text import Notice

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
    error: UserError | Stopped | None = None

    @property
    def exit_code(self) -> int:
        assert self.run.night
        return self.run.night.exit_code or 0


def write_summaries(outcome: NightlyOutcome, delivery: Delivery, progress: Progress) -> None:
    run, path = outcome.run, outcome.path
    summary, junit = nightly_markdown(run, outcome.comparison).encode(), nightly_junit(run, outcome.comparison)
    if path:
        store.save(run, path)
        write_atomically(path.with_suffix(".md"), summary)
        write_atomically(path.with_suffix(".xml"), junit)
    for copy, data in ((delivery.summary, summary), (delivery.junit, junit)):
        if copy:
            write_file(copy, data, progress.notice)
    if step := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(step).open("ab") as file:
                file.write(summary + b"\n")
        except OSError as error:
            progress.warn(f"Cannot add to GITHUB_STEP_SUMMARY: {os_error_text(error)}")


def is_news(now: Nightly, before: Nightly | None) -> bool:
    if before is None:
        return now.exit_code != 0
    return before.unreported or (now.exit_code, now.attention) != (before.exit_code, before.attention)


def notify(outcome: NightlyOutcome, command: str, warn: Notice) -> None:
    run = outcome.run
    assert run.night
    if failure := _run_command(command, nightly_markdown(run, outcome.comparison), outcome.exit_code):
        warn(f"The command of --notify {failure}. The next nightly run will try again.")
    elif outcome.path:
        run.night.unreported = False
        store.save(run, outcome.path)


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
