"""`kbench baseline`."""

from typing import Annotated

import typer

from kbench.cli import options, output
from kbench.errors import UserError
from kbench.records.baseline import load_baselines
from kbench.records.labels import DEFAULT_OUT
from kbench.report.nightly.baseline import accepted_text, baselines_json, baselines_text
from kbench.selection.stored_rows import RowFilter
from kbench.text import counted
from kbench.workflows.nightly.baseline import BaselineChange, accept_rows, set_baseline

app = typer.Typer(help="Show the baseline that nightly runs are judged against, or change it.", rich_markup_mode=None)

_RUN = "A file, a run id or its start, or a tag.  [default: the last complete nightly run]"


@app.callback(invoke_without_command=True)
def _alone(context: typer.Context, out: options.Out = DEFAULT_OUT, as_json: options.Json = False) -> None:
    if context.invoked_subcommand is None:
        show(out, as_json)
    elif options.given(context, ["out", "as_json"]):
        raise UserError(f"put the flags after `kbench baseline {context.invoked_subcommand}`")


@app.command("show")
def show(out: options.Out = DEFAULT_OUT, as_json: options.Json = False) -> None:
    """Print each row of the baseline, and where it came from."""
    baselines = load_baselines(out)
    output.emit(baselines_json(baselines) if as_json else baselines_text(baselines, output.width()))


@app.command("set")
def set_command(
    name: Annotated[str | None, typer.Argument(metavar="RUN", help=_RUN, show_default=False)] = None,
    note: Annotated[str, typer.Option("--note", metavar="TEXT", help="Why.")] = "",
    out: options.Out = DEFAULT_OUT,
) -> None:
    """Replace the whole baseline for a run's model of GPU with that run."""
    saved = set_baseline(BaselineChange(name, note, out, options.command_line()), output.say)
    assert saved.pin
    rows = counted(len(saved.results), "row")
    output.emit(f"The baseline for {saved.environment.device} is now {saved.pin.source}: {rows}.")


@app.command("accept")
def accept(
    note: Annotated[str, typer.Option("--note", metavar="TEXT", help="Why. It is kept with the rows.")],
    op: options.OnlyOp = None,
    impl: options.ImplNames = None,
    case: options.Cases = None,
    name: Annotated[str | None, typer.Option("--run", metavar="RUN", help=_RUN)] = None,
    out: options.Out = DEFAULT_OUT,
) -> None:
    """Take chosen rows of a nightly run into the baseline. With no choice, all that changed or went."""
    change = BaselineChange(name, note, out, options.command_line())
    run, rows = accept_rows(change, RowFilter([op] if op else [], impl or [], case or []), output.say)
    output.emit(accepted_text(rows, run, output.width()))
