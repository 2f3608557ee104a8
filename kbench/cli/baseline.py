"""`kbench baseline`."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from kbench.cli import options, output
from kbench.errors import UserError
from kbench.records import store
from kbench.records.baseline import Baseline, load_baselines, pin_run
from kbench.records.comparison import ACCEPTABLE, Row
from kbench.records.schema import TIMED_KINDS, Pin, Result, Run, case_text
from kbench.text import counted, encodable

app = typer.Typer(help="Show the baseline that nights are judged against, or move it.", rich_markup_mode=None)

_RUN = "A file, a run id or its start, or a tag.  [default: the last complete night]"


@app.callback(invoke_without_command=True)
def _alone(context: typer.Context, out: options.Out = options.RESULTS, as_json: options.Json = False) -> None:
    if context.invoked_subcommand is None:
        show(out, as_json)
    elif options.given(context, ["out", "as_json"]):
        raise UserError(f"put the flags after `kbench baseline {context.invoked_subcommand}`")


@app.command("show")
def show(out: options.Out = options.RESULTS, as_json: options.Json = False) -> None:
    """Print each row of the baseline, and where it came from."""
    from kbench.report.nightly.baseline import baselines_json, baselines_text

    baselines = load_baselines(out)
    output.emit(baselines_json(baselines) if as_json else baselines_text(baselines, output.width()))


@app.command("set")
def set_baseline(
    name: Annotated[str | None, typer.Argument(metavar="RUN", help=_RUN, show_default=False)] = None,
    note: Annotated[str, typer.Option("--note", metavar="TEXT", help="Why.")] = "",
    out: options.Out = options.RESULTS,
) -> None:
    """Replace the whole baseline for a run's model of card with that run."""
    run = _source(name, out)
    rows = [result for result in run.results if result.role == "benchmark" and result.status == "pass"]
    if not rows:
        raise UserError(f"{run.id} has no result that passed, so it cannot be the baseline")
    _save(pin_run(run, Pin("set", run.id, encodable(note)), rows, options.command_line()), out)
    output.emit(f"The baseline for {run.environment.device} is now {run.id}: {counted(len(rows), 'row')}.")


@app.command("accept")
def accept(
    note: Annotated[str, typer.Option("--note", metavar="TEXT", help="Why. It is kept with the rows.")],
    op: options.Op = None,
    impl: options.ImplNames = None,
    case: options.Cases = None,
    name: Annotated[str | None, typer.Option("--run", metavar="RUN", help=_RUN)] = None,
    out: options.Out = options.RESULTS,
) -> None:
    """Take chosen rows of a night into the baseline. With no choice, all that changed or went."""
    from kbench.report.nightly.baseline import accepted_text
    from kbench.selection.stored_rows import chosen
    from kbench.workflows.nightly.remeasure import load_past
    from kbench.workflows.nightly.verdicts import judge

    if not note.strip():
        raise UserError("--note is empty. Say why the change is accepted.")
    run = _source(name, out)
    past = load_past(run, store.entries(out), output.say)
    rows = [row for row in judge(run, past).comparison.rows if row.role == "benchmark"]
    if op or impl or case:
        rows = chosen(rows, op, impl or [], case or [], on_gpu=run.environment.device_type == "cuda", among=run.id)
    else:
        rows = [row for row in rows if row.verdict in (*ACCEPTABLE, "broken")]
    if broken := sum(row.verdict == "broken" for row in rows):
        refusal = f"{counted(broken, 'row')} failed in {run.id}, and a failure cannot be accepted"
        if broken == len(rows):
            raise UserError(refusal)
        output.say(f"{refusal}.")
    if not (rows := [row for row in rows if row.verdict != "broken"]):
        output.say(f"kbench: nothing in {run.id} differs from the baseline. Name rows to take them all the same.")
        raise typer.Exit(4)
    results = _results(rows, run, past.baseline)
    _save(pin_run(run, Pin("accept", run.id, encodable(note)), results, options.command_line()), out)
    output.emit(accepted_text(rows, run, output.width()))


def _source(name: str | None, out: Path) -> Run:
    if name is None:
        nights = [path for path, entry in store.entries(out) if entry and entry.night and entry.complete]
        if not nights:
            raise UserError(f"{out} has no complete night. Run `kbench nightly`, or name a run.")
        return store.load(nights[0])
    path, run = store.open_run(name, out, output.say)
    if not run.complete:
        raise UserError(f"{path} is incomplete, so it cannot go into the baseline")
    if run.kind not in TIMED_KINDS:
        raise UserError(f"{path} is from `kbench {run.kind}`, and a baseline comes from `run` or `nightly`")
    return run


def _results(rows: list[Row], run: Run, baseline: Baseline) -> list[Result]:
    """A row that has gone is recorded without a time, which takes it out of the baseline."""
    methods = {job.op: job.method for job in run.jobs}
    gone = [
        Result(op=each.op, impl=each.impl, case=each.case, method=each.method, status="skipped", message="gone")
        for each, _ in baseline.rows.values()
        if methods.get(each.op, each.method) == each.method
    ]
    known = {(each.op, each.impl, case_text(each.case)): each for each in (*gone, *run.results)}
    return [msgspec.structs.replace(known[row.op, row.impl, case_text(row.case)], role="benchmark") for row in rows]


def _save(pin: Run, out: Path) -> None:
    store.check_writable(out)
    store.save(pin, out / f"{pin.id}.json")
