"""`kbench bisect`."""

from typing import Annotated

import typer

from kbench import amounts
from kbench.cli import options, output
from kbench.engine.config import DEFAULTS, checked_device
from kbench.records.encode import indented_json
from kbench.records.labels import DEFAULT_OUT
from kbench.records.schema import Settings
from kbench.report.nightly.bisection import bisection_text
from kbench.selection.select import Query
from kbench.workflows.nightly.bisect import BisectConfig, bisect


@options.with_flag_groups
def command(
    *,
    context: typer.Context,
    op: options.OnlyOp = None,
    impl: Annotated[str | None, typer.Option("--impl", metavar="IMPL", help="As for `kbench run`.")] = None,
    case: Annotated[str | None, typer.Option("--case", metavar="SPEC", help="The case.")] = None,
    good: Annotated[
        str | None, typer.Option("--good", metavar="REV", help="Before the change.  [default: from the history]")
    ] = None,
    bad: Annotated[str | None, typer.Option("--bad", metavar="REV", help="After it.  [default: HEAD]")] = None,
    threshold: Annotated[str, typer.Option("--threshold", metavar="PERCENT", help="The least change.")] = "2%",
    budget: Annotated[
        str | None, typer.Option("--budget", metavar="TIME", help="For measuring each commit.  [default: 10s]")
    ] = None,
    device: options.OneDevice = "auto",
    timing: options.MethodFlags,
    timeout: options.Timeout = DEFAULTS.timeout_s,
    out: options.Out = DEFAULT_OUT,
    as_json: options.Json = False,
) -> None:
    """Find the commit behind a step, by measuring commits side by side. Alone, it takes the latest slowdown."""
    settings = Settings(budget_s=None if budget is None else amounts.duration_s("--budget", budget))
    run = options.RunFlags(timeout=timeout, out=out).config(Query(), checked_device(device), timing.parsed(), settings)
    least, method_given = (
        amounts.percent("--threshold", threshold) / 100,
        options.given(context, vars(timing).keys() - {"mode"}),
    )
    found = bisect(BisectConfig(run, op, impl, case, good, bad, least, bool(method_given)), output.say)
    output.emit(indented_json(found) if as_json else bisection_text(found, output.width()))
    raise typer.Exit(0 if found.commit else 4)
