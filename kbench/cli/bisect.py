"""`kbench bisect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from kbench import amounts
from kbench.cli import options, output
from kbench.errors import UserError
from kbench.records import store
from kbench.records.bisection import Bisection, Commit
from kbench.records.schema import Case, Method, Settings, case_text
from kbench.text import counted, encodable, printable

if TYPE_CHECKING:
    from kbench.records.history import Series
    from kbench.stats.steps import Step


def command(
    context: typer.Context,
    op: options.Op = None,
    impl: Annotated[str | None, typer.Option("--impl", metavar="NAME|FILE", help="The impl.")] = None,
    case: Annotated[str | None, typer.Option("--case", metavar="SPEC", help="The case.")] = None,
    good: Annotated[
        str | None, typer.Option("--good", metavar="REV", help="Before the change.  [default: from the history]")
    ] = None,
    bad: Annotated[str | None, typer.Option("--bad", metavar="REV", help="After it.  [default: HEAD]")] = None,
    threshold: Annotated[str, typer.Option("--threshold", metavar="PERCENT", help="The least change.")] = "2%",
    budget: Annotated[
        str | None, typer.Option("--budget", metavar="TIME", help="For measuring each commit.  [default: 10s]")
    ] = None,
    device: options.Device = "auto",
    cache: options.Cache = options.CacheName.cold,
    constant: options.Constant = None,
    method: options.TimingMethod = options.MethodName.held,
    timeout: options.Timeout = options.DEFAULTS.timeout_s,
    out: options.Out = options.RESULTS,
    as_json: options.Json = False,
) -> None:
    """Find the commit behind a step, by measuring commits side by side. Alone, it takes the latest slowdown."""
    from kbench.engine.context import Order
    from kbench.system.git import first_parents
    from kbench.workflows.nightly.bisect import bisect

    device, timing = options.device(device), options.method(method, cache, constant)
    least = amounts.percent("--threshold", threshold) / 100
    budget_s = None if budget is None else amounts.duration_s("--budget", budget)
    if good is not None:
        if not (op and impl):
            raise UserError("with --good, name the op and the impl: kbench bisect OP --impl NAME --good REV")
        own_case, bad = _case(op, case or "last", device), bad or "HEAD"
    elif bad is not None:
        raise UserError("--bad goes with --good")
    else:
        series, step = _latest_step(out, op, impl, case)
        op, impl, own_case = series.op, _impl_of(series, step, out), series.case
        good, bad = step.from_commit or "", step.to_commit or ""
        timing = timing if options.given(context, ["cache", "constant", "method"]) else _as_asked(series.method)
        device = "cpu" if device == "auto" and series.readings[-1].environment.device_type == "cpu" else device
    commits = [Commit(*map(encodable, each)) for each in first_parents(good, bad)]
    output.say(f"Searching {counted(len(commits) - 1, 'commit')} for the change in {op} {impl} {case_text(own_case)}.")
    settings = Settings(options.seed(None), timeout_s=options.seconds("--timeout", timeout), budget_s=budget_s)
    order = Order("compare", options.command_line(), timing, settings, device, out / "bisect")
    found = bisect(order, op, impl, own_case, commits, least, output.say)
    output.emit(msgspec.json.format(msgspec.json.encode(found), indent=1).decode() if as_json else _text(found))
    raise typer.Exit(0 if found.commit else 4)


def _latest_step(out: Path, op: str | None, impl: str | None, case: str | None) -> tuple["Series", "Step"]:
    from kbench.cli.history import with_steps
    from kbench.report.nightly.history import step_text

    found = with_steps(
        out, op, [Path(impl).stem if impl.endswith(".py") else impl] if impl else [], [case] if case else []
    )
    steps = [(series, step) for series, own in found for step in own]
    if not steps:
        output.say(f"kbench: the history in {out} has no step there. Give the commits with --good and --bad.")
        raise typer.Exit(4)
    # Among the cases of one night, the one that changed the most is the easiest to tell.
    series, step = max(
        steps, key=lambda pair: (pair[1].change_pct > 0, pair[1].started, bool(pair[1].code), abs(pair[1].change_pct))
    )
    output.say(f"The step: {series.op} {series.impl} {case_text(series.case)}: {step_text(step)}")
    if not step.from_commit or not step.to_commit or step.from_commit == step.to_commit:
        output.say("kbench: no commits lie between those two runs. To search others, give --good and --bad.")
        raise typer.Exit(4)
    return series, step


def _impl_of(series: "Series", step: "Step", out: Path) -> str:
    jobs = (job for job in store.load(store.find(step.run, out)).jobs if (job.op, job.impl) == (series.op, series.impl))
    job = next(jobs, None)
    return job.file if job and not job.found_by_name else series.impl


def _case(op: str, spec: str, device: str) -> Case:
    from kbench.engine.context import describe
    from kbench.engine.launchers.fork import fork_server
    from kbench.problems.native.find import load_op
    from kbench.selection.picks import cases_named

    load_op(op)
    with fork_server() as server:
        on_gpu = describe(server, device).uuid is not None
    return cases_named([op], [spec], on_gpu=on_gpu)[op][0]


def _as_asked(method: Method) -> Method:
    return msgspec.structs.replace(method, name="held" if method.name == "host" else method.name)


def _text(found: Bisection) -> str:
    from kbench.report.layout import paragraph

    change = f"{found.change_pct or 0:+.1f}%"
    opening = found.problem or f"{found.op} {found.impl} {case_text(found.case)} changed by {change} in this commit:"
    commits = [printable(f"  {each.hash[:12]} {each.subject}") for each in found.candidates]
    return "\n".join(
        [*paragraph(opening, output.width()), *commits, *paragraph("; ".join(found.notes), output.width())]
    )
