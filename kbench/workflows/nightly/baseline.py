"""`kbench baseline set` and `accept`. Each saves a run that holds copies of the rows."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from kbench.errors import NoAnswer, UserError
from kbench.records import store
from kbench.records.comparison import ACCEPTABLE, Row
from kbench.records.lookup import open_run
from kbench.records.schema import QUICK, TIMED_KINDS, Pin, Result, Run, row_key
from kbench.selection.stored_rows import RowFilter, filter_rows
from kbench.text import Notice, counted, encodable
from kbench.workflows.nightly.verdicts import judge_nightly, load_past


@dataclass(frozen=True)
class BaselineChange:
    # The run that the rows are from. None for the last complete nightly run.
    source: str | None
    note: str
    out: Path
    command: list[str]


def set_baseline(change: BaselineChange, warn: Notice) -> Run:
    run = _source(change, warn)
    rows = [result for result in run.results if result.role == "benchmark" and result.status == "pass"]
    if not rows:
        raise UserError(f"{run.id} has no result that passed, so it cannot be the baseline")
    return _save(run, Pin("set", run.id, encodable(change.note)), rows, change)


def accept_rows(change: BaselineChange, wanted: RowFilter, warn: Notice) -> tuple[Run, list[Row]]:
    """Gives the run that they are from, and the accepted rows."""
    if not change.note.strip():
        raise UserError("--note is empty. Say why the change is accepted.")
    run = _source(change, warn)
    past = load_past(run, store.entries(change.out), warn)
    rows = [row for row in judge_nightly(run, past).comparison.rows if row.role == "benchmark"]
    if wanted:
        rows = filter_rows(rows, wanted, run.id, on_gpu=run.environment.device_type == "cuda")
    else:
        rows = [row for row in rows if row.verdict in (*ACCEPTABLE, "broken")]
    if broken := sum(row.verdict == "broken" for row in rows):
        refusal = f"{counted(broken, 'row')} failed in {run.id}, and a failure cannot be accepted"
        if broken == len(rows):
            raise UserError(refusal)
        warn(f"{refusal}.")
    if not (rows := [row for row in rows if row.verdict != "broken"]):
        raise NoAnswer(f"nothing in {run.id} differs from the baseline. Name rows to take them all the same.")
    _save(run, Pin("accept", run.id, encodable(change.note)), _results(rows, run), change)
    return run, rows


def _source(change: BaselineChange, warn: Notice) -> Run:
    out = change.out
    if change.source is None:
        paths = [path for path, entry in store.entries(out) if entry and entry.night and entry.complete]
        if not paths:
            raise UserError(f"{out} has no complete nightly run. Run `kbench nightly`, or name a run.")
        return store.load(paths[0])
    path, run = open_run(change.source, out, warn)
    if not run.complete:
        raise UserError(f"{path} is incomplete, so it cannot go into the baseline")
    if run.kind not in TIMED_KINDS:
        command = "run --quick" if run.kind == QUICK else run.kind
        raise UserError(f"{path} is from `kbench {command}`, and a baseline comes from `run` or `nightly`")
    return run


def _results(rows: list[Row], run: Run) -> list[Result]:
    """A row that has gone is recorded without a time, which takes it out of the baseline."""
    gone = [
        Result(op=r.op, impl=r.impl, case=r.case, method=r.method, mode=r.mode, status="skipped", message="gone")
        for r in rows
    ]
    known = {row_key(each): each for each in run.results}
    return [msgspec.structs.replace(known.get(row_key(each), each), role="benchmark") for each in gone]


def _save(source: Run, pin: Pin, rows: list[Result], change: BaselineChange) -> Run:
    fields = {"id": store.new_id(), "started": store.now(), "finished": store.now(), "command": change.command}
    run = msgspec.structs.replace(source, kind="baseline", tag=None, night=None, pin=pin, results=rows, **fields)
    store.check_writable(change.out)
    store.save(run, store.run_path(change.out, run))
    return run
