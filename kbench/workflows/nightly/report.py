"""`kbench report`: gather the latest runs and the history for the HTML report."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from kbench.engine.progress import Progress
from kbench.errors import UserError
from kbench.records import store
from kbench.records.results import narrowed
from kbench.records.schema import TIMED_KINDS, Run, row_key
from kbench.records.store import Entries
from kbench.selection.stored_rows import RowFilter, filter_rows
from kbench.system.outputs import write_file
from kbench.workflows.nightly.history import find_steps
from kbench.workflows.nightly.verdicts import judge_nightly, load_past

_MAX_RUNS = 20


def write_report(out: Path, file: Path, wanted: RowFilter, progress: Progress) -> bool:
    """False if the folder has no timed run to show."""
    # These import numpy and matplotlib, which takes most of a second.
    from kbench.records.series import load_series
    from kbench.report.nightly.html import Latest, report_html

    series, known = load_series(out, progress.warn)
    series = filter_rows(series, wanted, out)
    latest, entries = [], store.entries(out, known)
    for run in _latest(entries):
        shown = Latest(narrowed(run, wanted.ops, wanted.impls))
        try:
            # Against today's baseline, so that a row which was accepted since needs no more attention.
            past = load_past(run, entries, lambda _: None) if run.jobs else None
        except UserError as error:
            past, shown.problem = None, str(error)
        if past and run.night:
            shown.rows = [row for row in judge_nightly(run, past).comparison.rows if wanted.admits(row.op, row.impl)]
        shown.baseline = past.baseline if past else None
        latest += [shown] if shown.run.results or shown.rows or not run.results else []
    if latest:
        write_file(file, report_html(latest, [(each, find_steps(each)) for each in series]).encode(), progress.notice)
    return bool(latest)


def _latest(entries: Entries) -> Iterator[Run]:
    """Each suite's last nightly run on each model of GPU, then the last runs. Each must have a row of its own."""
    timed = [(path, entry) for path, entry in entries if entry and entry.kind in TIMED_KINDS]
    suites: set[tuple[str, str | None]] = set()
    paths = []
    for path, entry in timed:
        if entry.night and (name := (entry.night.suite, entry.environment.device)) not in suites:
            # One that could not start is past once any later nightly run of its suite has.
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
