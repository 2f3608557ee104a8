"""See a night through. However it ends, its verdict is saved, written out and passed on."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import msgspec
import typer

from kbench.cli import options, output
from kbench.cli.progress import Watcher, say_where, watching
from kbench.errors import UserError
from kbench.records import store
from kbench.records.comparison import Comparison
from kbench.records.schema import SCHEMA, Environment, Night, Run
from kbench.report.nightly.junit import night_junit
from kbench.report.nightly.summary import night_json, night_markdown, night_text
from kbench.system.atomic import write_atomically
from kbench.text import counted, encodable
from kbench.workflows.nightly.run import OutOfTime, Overlap, conclude, is_news, notify, only_night
from kbench.workflows.nightly.stored import last_judged, prune


@dataclass
class Delivery:
    out: Path
    summary: Path | None
    junit: Path | None
    report: Path | None
    notify: str | None
    quiet: bool
    as_json: bool


def run_night(night: Night, work: Callable[[Watcher], None], delivery: Delivery) -> NoReturn:
    try:
        store.check_writable(delivery.out)
    except UserError as error:
        # Nothing can be saved to say that this was told already, so it is told every night.
        run = _unstarted(Night(suite=night.suite, exit_code=2, problem=encodable(str(error))))
        if delivery.notify:
            notify(delivery.notify, night_markdown(run, None), 2)
        with contextlib.suppress(UserError):
            _write(run, None, None, delivery)
        raise
    try:
        with only_night(delivery.out):
            raise typer.Exit(_see_through(night, work, delivery))
    except Overlap:
        output.say(f"kbench: another night is still running in {delivery.out}, so this one measured nothing.")
        raise typer.Exit(4) from None


def _see_through(night: Night, work: Callable[[Watcher], None], delivery: Delivery) -> int:
    # A night that is resumed has had a verdict of its own.
    before = msgspec.structs.replace(night) if night.exit_code is not None else None
    watcher, ending = _attempt(work, delivery.quiet)
    run = watcher.run or _unstarted(Night(suite=night.suite))
    assert run.night
    comparison, night, entries = None, run.night, store.entries(delivery.out)
    try:
        comparison = conclude(run, entries, output.say) if watcher.run else None
    except UserError as error:
        ending = ending or error
    night.problem = None
    if isinstance(ending, UserError):
        night.exit_code = 1 if comparison and night.exit_code == 1 else 2
        night.problem = encodable(str(ending))
    elif ending and not run.complete:
        night.exit_code = night.exit_code or 4
        night.problem = "it was stopped" if isinstance(ending, output.Stopped) else "its time budget ran out"

    before = before or last_judged(entries, run)
    night.unreported = bool(delivery.notify and is_news(night, before)) or bool(before and before.unreported)
    # A mistyped name leaves no file behind.
    path = watcher.path or (delivery.out / f"{run.id}.json" if before or delivery.notify else None)
    try:
        _write(run, comparison, path, delivery)
    finally:
        # A full disk is news too.
        if delivery.notify and night.unreported and not isinstance(ending, output.Stopped):
            _pass_on(run, comparison, path, delivery.notify)
    if night.keep and run.complete and (removed := prune(store.entries(delivery.out), run, night.keep)):
        watcher.notice(f"Removed {counted(removed, 'old night')}.")
    if watcher.run or not isinstance(ending, UserError):
        _print(run, comparison, path, delivery)
    if isinstance(ending, UserError):
        output.say(f"kbench: {ending}")
    if delivery.report and path and not isinstance(ending, output.Stopped):
        from kbench.cli.report import write_report

        write_report(delivery.out, delivery.report, [], [], quiet=delivery.quiet)
    return 128 + ending.number if isinstance(ending, output.Stopped) else night.exit_code or 0


def _attempt(work: Callable[[Watcher], None], quiet: bool) -> tuple[Watcher, BaseException | None]:
    with watching(quiet=quiet) as watcher:
        try:
            work(watcher)
        except (UserError, OutOfTime, output.Stopped) as ending:
            return watcher, ending
        except OSError as error:
            return watcher, UserError(output.cause(error))
    return watcher, None


def _unstarted(night: Night) -> Run:
    return Run(
        schema=SCHEMA,
        id=store.new_id(),
        complete=False,
        kind="nightly",
        started=store.now(),
        command=options.command_line(),
        environment=Environment(),
        night=night,
        results=[],
    )


def _write(run: Run, comparison: Comparison | None, path: Path | None, delivery: Delivery) -> None:
    summary, junit = night_markdown(run, comparison).encode(), night_junit(run, comparison)
    if path:
        store.save(run, path)
        write_atomically(path.with_suffix(".md"), summary)
        write_atomically(path.with_suffix(".xml"), junit)
    for copy, data in ((delivery.summary, summary), (delivery.junit, junit)):
        if copy:
            output.write_file(copy, data, quiet=delivery.quiet)
    if step := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(step).open("ab") as file:
                file.write(summary + b"\n")
        except OSError as error:
            output.say(f"Cannot add to GITHUB_STEP_SUMMARY: {output.cause(error)}")


def _pass_on(run: Run, comparison: Comparison | None, path: Path | None, command: str) -> None:
    assert run.night and path
    if failure := notify(command, night_markdown(run, comparison), run.night.exit_code or 0):
        output.say(f"The command of --notify {failure}. The next night will try again.")
    else:
        run.night.unreported = False
        store.save(run, path)


def _print(run: Run, comparison: Comparison | None, path: Path | None, delivery: Delivery) -> None:
    assert run.night
    wanted = bool(run.night.exit_code) or not delivery.quiet
    if delivery.as_json:
        output.emit(night_json(run, comparison))
    elif wanted:
        output.emit(night_text(run, comparison, options.out_flag(delivery.out), output.width(), colour=output.colour()))
    if wanted and path and run.jobs:
        say_where(run, path)
