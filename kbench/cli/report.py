"""`kbench report`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from kbench.cli import options, output
from kbench.cli.history import exit_without_runs
from kbench.errors import UserError
from kbench.records import store
from kbench.records.schema import TIMED_KINDS, Run, row_key
from kbench.records.store import Entries

_MAX_RUNS = 20


def command(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="[default: report.html among the runs]", show_default=False)
    ] = None,
    op: Annotated[list[str] | None, typer.Option("--op", metavar="OP", help="Only this op. Repeatable.")] = None,
    impl: options.ImplNames = None,
    out: options.Out = options.RESULTS,
) -> None:
    """Write one HTML file with what needs attention, the latest times and their history."""
    if file and file.suffix.lower() not in (".html", ".htm") and not str(file).startswith("/dev/"):
        raise UserError(f"{file}: the name must end in .html. To choose an op, use --op.")
    output.check_file("report", file)
    if not write_report(out, file or out / "report.html", op or [], impl or []):
        exit_without_runs(out)


def write_report(out: Path, file: Path, ops: list[str], impls: list[str], *, quiet: bool = False) -> bool:
    from kbench.records.history import load_series
    from kbench.report.nightly.html import Latest, report_html
    from kbench.selection.stored_rows import named
    from kbench.stats.steps import find_steps
    from kbench.workflows.compare.matching import narrowed
    from kbench.workflows.nightly.remeasure import load_past
    from kbench.workflows.nightly.verdicts import judge

    series = named(named(load_series(out, output.say), "op", ops, out), "impl", impls, out)
    latest, entries = [], store.entries(out)
    for run in _latest(entries):
        shown = Latest(narrowed(run, ops, impls))
        try:
            # Against today's baseline, so that a row which was accepted since needs no more attention.
            past = load_past(run, entries, lambda _: None) if run.jobs else None
        except UserError as error:
            past, shown.problem = None, str(error)
        if past and run.night:
            rows = judge(run, past).comparison.rows
            shown.rows = [row for row in rows if row.op in (ops or [row.op]) and row.impl in (impls or [row.impl])]
        shown.baseline = past.baseline if past else None
        latest += [shown] if shown.run.results or shown.rows or not run.results else []
    if latest:
        output.write_file(
            file, report_html(latest, [(each, find_steps(each)) for each in series]).encode(), quiet=quiet
        )
    return bool(latest)


def _latest(entries: Entries) -> Iterator[Run]:
    """Each suite's last night on each model of card, then the last runs. Each must have a row of its own."""
    timed = [(path, entry) for path, entry in entries if entry and entry.kind in TIMED_KINDS]
    suites: set[tuple[str, str | None]] = set()
    paths = []
    for path, entry in timed:
        if entry.night and (name := (entry.night.suite, entry.environment.device)) not in suites:
            # One that could not start is past once any later night of its suite has.
            paths += [path] if name[1] or all(suite != name[0] for suite, _ in suites) else []
            suites.add(name)
    covered: set[object] = set()
    for path in [*paths, *(path for path, entry in timed if not entry.night)][:_MAX_RUNS]:
        with contextlib.suppress(UserError):
            run = store.load(path)
            rows = {(run.environment.device, row_key(result)) for result in run.results}
            if rows - covered or (run.night and not rows):
                covered |= rows
                yield run
