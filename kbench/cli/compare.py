"""`kbench compare`."""

import gc
from functools import partial
from typing import Annotated

import typer

from kbench import amounts
from kbench.cli import options, output
from kbench.cli.progress import run_and_print
from kbench.engine.config import checked_device
from kbench.errors import UserError
from kbench.records.comparison import Comparison
from kbench.records.labels import is_revision
from kbench.records.schema import WORKING_TREE, Settings
from kbench.report.comparison import comparison_text
from kbench.report.exports import EXPORTS
from kbench.selection.select import Query
from kbench.selection.stored_rows import RowFilter
from kbench.workflows.compare.live import live_comparison, run_live
from kbench.workflows.compare.sides import is_live
from kbench.workflows.compare.stored import CompareConfig, compare_named_runs
from kbench.workflows.compare.verdicts import Criteria, comparison_exit_code

_SIDE = "A stored run (file, id, tag, latest, baseline); or, to measure live, an impl as for --impl, or git:REV."
_LIVE_ONLY = ("case", "budget", "device", "cache", "constant", "method", "mode", "seed", "timeout", "tag")


@options.with_flag_groups
def command(
    *,
    context: typer.Context,
    a: Annotated[str | None, typer.Argument(metavar="A", help=_SIDE, show_default=False)] = None,
    b: Annotated[str | None, typer.Argument(metavar="B", help="The same.", show_default=False)] = None,
    op: options.Ops = None,
    impl: options.Impls = None,
    threshold: Annotated[
        str, typer.Option("--threshold", metavar="PERCENT", help="The least change that counts.")
    ] = "2%",
    force: Annotated[
        bool, typer.Option("--force", help="Compare across GPU models, methods or op definitions.")
    ] = False,
    strict: options.StrictVerdict = False,
    form: options.FormatChoice = options.TABLE,
    case: options.Cases = None,
    budget: Annotated[
        float | None,
        typer.Option(
            "--budget",
            metavar="SECONDS",
            help="Live: time for measuring.  [default: 10, and 2.5 a case past six; twice that by graph or loop]",
        ),
    ] = None,
    device: options.OneDevice = "auto",
    timing: options.MethodFlags,
    flags: options.RunFlags,
    as_json: options.Json = False,
) -> None:
    """Say whether B is slower or faster than A, and what else changed. Alone, it takes the last two runs."""
    criteria = Criteria(amounts.percent("--threshold", threshold) / 100, force, strict)

    def show(comparison: Comparison) -> int:
        if export := EXPORTS.get("json" if as_json else form.value):
            output.emit(export.comparison(comparison))
        else:
            output.emit(comparison_text(comparison, output.width(), colour=output.colour()))
        return comparison_exit_code(comparison, strict=strict)

    if a is None or not is_live(a, b, flags.out):
        for name in options.given(context, _LIVE_ONLY):
            raise UserError(f"--{name} belongs to a live comparison of impls, and these are stored runs")
        # Large runs are millions of small objects, and none of them is garbage.
        gc.disable()
        stored = CompareConfig(a, b, RowFilter(op or [], impl or []), criteria, flags.out)
        raise typer.Exit(show(compare_named_runs(stored, output.say)))
    if b is None and not is_revision(a):
        raise UserError(f"a live comparison needs two sides: kbench compare A {a}")
    settings = Settings(strict=strict, budget_s=None if budget is None else options.seconds("--budget", budget))
    config = flags.config(Query(op or [], impl or [], case or []), checked_device(device), timing.parsed(), settings)
    workflow = partial(run_live, config, (a, WORKING_TREE if b is None else b), criteria)
    run_and_print(workflow, lambda run: show(live_comparison(run, criteria, flags.out)))
