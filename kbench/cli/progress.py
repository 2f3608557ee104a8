"""Show a run as it goes, and print it when it ends or is stopped."""

import contextlib
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import typer

from kbench.cli import options, output
from kbench.records import store
from kbench.records.encode import run_json
from kbench.records.results import exit_code
from kbench.records.schema import TIMED_KINDS, Case, Job, Result, Run, case_text
from kbench.report.profile import profile_text
from kbench.report.terminal import run_text
from kbench.text import printable
from kbench.units import time_text

if TYPE_CHECKING:
    from rich.progress import Progress


class Watcher:
    """A bar on a terminal; elsewhere, a line for each result."""

    def __init__(self, bar: "Progress | None", *, quiet: bool = False) -> None:
        self._bar, self._quiet = bar, quiet
        self._task = bar.add_task("importing torch", total=None) if bar else None
        self._done = self._rows = 0
        self.run: Run | None = None
        self.path: Path | None = None

    def notice(self, text: str) -> None:
        if not self._quiet:
            output.say(text)

    def began(self, run: Run, path: Path, rows: int) -> None:
        self.run, self.path, self._rows, self._done = run, path, rows, len(run.results)

    def working(self, job: Job, case: Case) -> None:
        if self._bar and self._task is not None:
            text = printable(f"{job.op} {job.impl} {case_text(case)}")
            self._bar.update(self._task, description=text, completed=self._done, total=self._rows)

    def finished(self, result: Result) -> None:
        self._done += 1
        self._rows = max(
            self._rows + (result.role == "test" and bool(self.run and self.run.kind != "test")), self._done
        )
        if not self._bar:
            outcome = time_text(result.time_us) if result.time_us else result.status
            row = f"{result.op} {result.impl} {case_text(result.case)}".rstrip()
            self.notice(f"[{self._done}/{self._rows}] {row}: {outcome}")


@contextlib.contextmanager
def watching(*, quiet: bool = False) -> Iterator[Watcher]:
    if quiet or not sys.stderr.isatty():
        yield Watcher(None, quiet=quiet)
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
    from rich.table import Column

    text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
    columns = (BarColumn(10), MofNCompleteColumn(), TimeElapsedColumn(), text)
    with Progress(*columns, console=Console(stderr=True), transient=True, expand=True, refresh_per_second=4) as bar:
        yield Watcher(bar)


def watch_and_report(work: Callable[[Watcher], None], report: Callable[[Run], int]) -> NoReturn:
    """`report` prints the run, and gives the exit code."""
    watcher = None
    try:
        with watching() as watcher:
            work(watcher)
    except output.Stopped:
        if watcher and watcher.run and watcher.path:
            store.save(watcher.run, watcher.path)
            report(watcher.run)
            say_where(watcher.run, watcher.path)
        raise
    assert watcher.run and watcher.path
    code = report(watcher.run)
    say_where(watcher.run, watcher.path)
    raise typer.Exit(code)


def run_report(*, as_json: bool) -> Callable[[Run], int]:
    def report(run: Run) -> int:
        output.emit(run_json(run).decode() if as_json else terminal_text(run))
        return exit_code(run)

    return report


def terminal_text(run: Run) -> str:
    return (profile_text if run.kind == "profile" else run_text)(run, output.width(), colour=output.colour())


def say_where(run: Run, path: Path) -> None:
    output.say(f"Saved {path}{', .csv, .md and .xml' if run.night else ' and .csv'}")
    logs = path.parent / "logs" / run.id
    if any(logs.glob("*.log")) and not any(result.log for result in run.results):
        output.say(f"What the impls printed is in {logs}")
    if not run.complete and run.kind in TIMED_KINDS:
        name = run.id if path.parent == options.RESULTS else str(path)
        output.say(f"Finish it with: kbench {run.kind} --resume {shlex.quote(name)}")
