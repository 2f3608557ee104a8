"""Show a run as it goes, and print it when it ends or is stopped."""

import contextlib
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import msgspec
import typer

from kbench.cli import output
from kbench.engine.progress import Progress
from kbench.errors import Stopped
from kbench.records.encode import run_json
from kbench.records.labels import case_text, default_out
from kbench.records.results import run_exit_code
from kbench.records.schema import RESUMED_BY, TUNE, Case, Job, Result, Run
from kbench.report.profile import profile_text
from kbench.report.terminal import run_text
from kbench.text import printable
from kbench.timing.methods import impl_label
from kbench.units import time_text

# Without a bar, the longest silence while steps are being made.
_STEP_S = 5.0


class TerminalProgress(Progress):
    """A bar on a terminal; elsewhere, a line for each result unless `lines` is off."""

    def __init__(self, *, quiet: bool = False, lines: bool = True, as_jsonl: bool = False) -> None:
        super().__init__(output.say)
        self._quiet, self._lines, self._as_jsonl = quiet, lines, as_jsonl
        self._update_bar: Callable[..., None] | None = None
        self._done = self._rows = 0
        self._next_step = 0.0

    def notice(self, text: str) -> None:
        self._next_step = time.monotonic() + _STEP_S
        if not self._quiet:
            output.say(text)

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        # The bar would wrap the lines of JSON, or draw over them.
        if self._quiet or not sys.stderr.isatty() or (self._as_jsonl and sys.stdout.isatty()):
            yield
            return
        # rich is slow to import, and a pipe has no use for it.
        from rich import progress
        from rich.console import Console
        from rich.table import Column

        text = progress.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
        columns = (progress.BarColumn(10), progress.MofNCompleteColumn(), progress.TimeElapsedColumn(), text)
        console = Console(stderr=True)
        options: dict[str, Any] = {"transient": True, "expand": True, "redirect_stdout": not self._as_jsonl}
        with progress.Progress(*columns, console=console, refresh_per_second=4, **options) as bar:
            self._update_bar = partial(bar.update, bar.add_task("importing torch", total=None))
            yield

    def began(self, run: Run, path: Path, rows: int) -> None:
        super().began(run, path, rows)
        self._rows, self._done = rows, len(run.results)

    def working(self, job: Job, case: Case) -> None:
        if self._update_bar:
            text = printable(f"{job.op} {impl_label(job)} {case_text(case)}")
            self._update_bar(description=text, completed=self._done, total=self._rows)

    def step(self, text: str, done: int, total: int) -> None:
        if self._update_bar:
            self._update_bar(description=printable(text), completed=done, total=total)
        elif time.monotonic() > self._next_step and done < total:
            self.notice(f"{text} {done} of {total}")

    def finished(self, result: Result) -> None:
        if self._as_jsonl:
            output.emit(msgspec.json.encode(result).decode())
        self._done += 1
        # In a timed run a test case has a row only if it fails, and then that row was not planned.
        unplanned = result.role == "test" and bool(self.run and self.run.kind != "test")
        self._rows = max(self._rows + unplanned, self._done)
        if self._lines and not self._update_bar and not (self.run and self.run.kind == TUNE):
            outcome = time_text(result.time_us) if result.time_us else result.status
            row = f"{result.op} {impl_label(result)} {case_text(result.case)}".rstrip()
            self.notice(f"[{self._done}/{self._rows}] {row}: {outcome}")


def run_and_print(
    workflow: Callable[[Progress], Run], show: Callable[[Run], int], *, as_jsonl: bool = False
) -> NoReturn:
    """`show` prints the run, and gives the exit code."""
    progress = TerminalProgress(as_jsonl=as_jsonl)
    try:
        with progress.showing():
            run = workflow(progress)
    except Stopped:
        if progress.run and progress.path:
            show(progress.run)
            say_where(progress.run, progress.path)
        raise
    assert progress.path
    code = show(run)
    say_where(run, progress.path)
    raise typer.Exit(code)


def print_run(run: Run, *, as_json: bool, as_jsonl: bool = False) -> int:
    if not as_jsonl:
        output.emit(run_json(run).decode() if as_json else terminal_text(run))
    return run_exit_code(run)


def terminal_text(run: Run) -> str:
    return (profile_text if run.kind == "profile" else run_text)(run, output.width(), colour=output.colour())


def say_where(run: Run, path: Path) -> None:
    output.say(f"Saved {path}{', .csv, .md and .xml' if run.night else ' and .csv'}")
    logs = path.parent / "logs" / run.id
    if any(logs.glob("*.log")) and not any(result.log for result in run.results):
        output.say(f"What the impls printed is in {logs}")
    if not run.complete and run.kind in RESUMED_BY:
        name = run.id if path.parent == default_out() else str(path)
        output.say(f"Finish it with: kbench {RESUMED_BY[run.kind]} --resume {shlex.quote(name)}")
