"""`kbench compare`."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kbench import amounts
from kbench.cli import options, output
from kbench.errors import UserError, unknown
from kbench.records import store
from kbench.records.comparison import Comparison
from kbench.records.schema import WORKING_TREE, Run, Settings, is_revision
from kbench.text import encodable

if TYPE_CHECKING:
    from kbench.workflows.compare.verdicts import Terms

_SIDE = "A stored run (file, id, tag, latest, baseline); or, to measure live, an impl file, an impl name or git:REV."
_LIVE_ONLY = ("case", "budget", "device", "cache", "constant", "method", "seed", "timeout", "tag")


def command(
    context: typer.Context,
    a: Annotated[str | None, typer.Argument(metavar="A", help=_SIDE, show_default=False)] = None,
    b: Annotated[str | None, typer.Argument(metavar="B", help="The same.", show_default=False)] = None,
    op: Annotated[list[str] | None, typer.Option("--op", metavar="OP", help="Only this op. Repeatable.")] = None,
    impl: options.Impls = None,
    threshold: Annotated[
        str, typer.Option("--threshold", metavar="PERCENT", help="The least change that counts.")
    ] = "2%",
    force: Annotated[
        bool, typer.Option("--force", help="Compare across card models, methods or op definitions.")
    ] = False,
    strict: options.StrictVerdict = False,
    form: options.FormatChoice = options.Format.table,
    case: options.Cases = None,
    budget: Annotated[
        float | None,
        typer.Option(
            "--budget", metavar="SECONDS", help="Live: time for measuring.  [default: 10, and 2.5 a case past six]"
        ),
    ] = None,
    device: options.Device = "auto",
    cache: options.Cache = options.CacheName.cold,
    constant: options.Constant = None,
    method: options.TimingMethod = options.MethodName.held,
    seed: options.Seed = None,
    timeout: options.Timeout = options.DEFAULTS.timeout_s,
    tag: options.Tag = None,
    out: options.Out = options.RESULTS,
    as_json: options.Json = False,
) -> None:
    """Say whether B is slower or faster than A, and what else changed. Alone, it takes the last two runs."""
    from kbench.workflows.compare.follow_up import settle_live
    from kbench.workflows.compare.stored import compared
    from kbench.workflows.compare.verdicts import Terms, compare_live

    terms, form = (
        Terms(amounts.percent("--threshold", threshold) / 100, force, strict),
        options.Format.json if as_json else form,
    )
    ops, impls = op or [], impl or []

    def report_live(run: Run) -> int:
        comparison = compare_live(run, terms)
        settle_live(comparison, run, options.out_flag(out))
        return _report(comparison, form, terms)

    if a is None or not _is_live(a, b, out):
        for name in options.given(context, _LIVE_ONLY):
            raise UserError(f"--{name} belongs to a live comparison of impls, and these are stored runs")
        runs = _stored_runs(a, b, out, ops, impls)
        if len(runs) == 1:
            raise typer.Exit(report_live(runs[0]))
        raise typer.Exit(_report(compared(runs[0], runs[1], terms, out), form, terms))

    from kbench.cli.progress import watch_and_report
    from kbench.engine.context import Order
    from kbench.engine.plan import check_method
    from kbench.workflows.compare.live import start_live
    from kbench.workflows.compare.sides import contests

    if b is None and not is_revision(a):
        raise UserError(f"a live comparison needs two sides: kbench compare A {a}")
    sides = (a, WORKING_TREE if b is None else b)
    chosen, timing = contests(sides, ops, impls, case or [], output.say), options.method(method, cache, constant)
    check_method(timing, [each.selection for each in chosen])
    budget_s = None if budget is None else options.seconds("--budget", budget)
    settings = Settings(
        options.seed(seed), timeout_s=options.seconds("--timeout", timeout), strict=strict, budget_s=budget_s
    )
    order = Order("compare", options.command_line(), timing, settings, options.device(device), out, options.tag(tag))
    labels = (encodable(sides[0]), encodable(sides[1]))
    watch_and_report(lambda watcher: start_live(order, labels, chosen, terms, watcher), report_live)


def _is_live(a: str, b: str | None, out: Path) -> bool:
    from kbench.workflows.compare.sides import ops_with_impls

    def is_run(name: str) -> bool:
        try:
            return name in ("latest", "baseline") or name.endswith((".json", ".csv")) or bool(store.find(name, out))
        except UserError:
            return False

    names = [name for name in (a, b) if name is not None]
    sources = [name for name in names if is_revision(name) or name.endswith(".py")]
    if not sources and not any(ops_with_impls([name]) for name in names):
        return False
    runs = [name for name in names if name not in sources and is_run(name)]
    if runs == names:
        return False
    if mixed := [name for name in runs if not ops_with_impls([name])]:
        raise UserError(f"{mixed[0]} is a stored run and the other side is an impl. Give two runs, or two impls.")
    return True


def _stored_runs(a: str | None, b: str | None, out: Path, ops: list[str], impls: list[str]) -> list[Run]:
    """Two runs, or the one that a live comparison saved."""
    from kbench.workflows.compare import stored
    from kbench.workflows.compare.matching import narrowed

    # Large runs are millions of small objects, and none of them is garbage.
    gc.disable()
    if a is None:
        runs = list(stored.last_two(out, ops, impls) or ())
    else:
        runs = [stored.timed_run(name, out) for name in (a, b) if name is not None]
        if len(runs) == 1 and runs[0].duels:
            run = runs[0]
            run.duels = [
                duel for duel in run.duels if duel.op in (ops or [duel.op]) and duel.name in (impls or [duel.name])
            ]
            return runs
        if len(runs) == 1:
            other = stored.partner(runs[0], out, ops, impls)
            runs = sorted([runs[0], other], key=lambda run: run.started or "") if other else []
    if not runs:
        output.say(f"kbench: {out} holds no two runs with the same rows, device and method. Name A and B to see why.")
        raise typer.Exit(4)
    for kind, names in (("op", ops), ("impl", impls)):
        known = {getattr(result, kind) for run in runs for result in run.results}
        for name in set(names) - known:
            raise unknown(f"{kind} in these runs", name, known)
    return [narrowed(run, ops, impls) for run in runs]


def _report(comparison: Comparison, form: options.Format, terms: "Terms") -> int:
    from kbench.report import comparison as render
    from kbench.workflows.compare.verdicts import exit_code

    if form == "table":
        output.emit(render.comparison_text(comparison, output.width(), colour=output.colour()))
    else:
        writers = {"markdown": render.comparison_markdown, "csv": render.comparison_csv, "json": render.comparison_json}
        output.emit(writers[form](comparison))
    return exit_code(comparison, strict=terms.strict)
