"""`kbench profile`."""

from pathlib import Path
from typing import Annotated

import typer

from kbench.cli import options, output
from kbench.cli.plot import check_plot
from kbench.errors import UserError
from kbench.records.schema import Run, Settings


def command(
    targets: options.Targets = None,
    impl: options.Impls = None,
    case: options.Cases = None,
    ncu: Annotated[bool, typer.Option("--ncu", help="Add hardware counters from Nsight Compute.")] = False,
    energy: Annotated[bool, typer.Option("--energy", help="Add the joules that a call takes.")] = False,
    trace: Annotated[
        Path | None, typer.Option("--trace", metavar="FILE", help="Write a timeline for Perfetto.")
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option("--plot", metavar="FILE", help="Draw the roofline and the kernels' shares: PNG or SVG."),
    ] = None,
    device: options.Device = "auto",
    cache: options.Cache = options.CacheName.cold,
    constant: options.Constant = None,
    method: options.TimingMethod = options.MethodName.held,
    seed: options.Seed = None,
    timeout: options.Timeout = options.DEFAULTS.timeout_s,
    strict: options.Strict = False,
    tag: options.Tag = None,
    out: options.Out = options.RESULTS,
    as_json: options.Json = False,
) -> None:
    """Show where a call's time goes, and how far it is from the card's limit."""
    from kbench.cli.progress import run_report, watch_and_report
    from kbench.engine.context import Order, start_run
    from kbench.engine.plan import check_method
    from kbench.selection.select import select

    selections = select(options.targets(targets, impl), impl or [], case or [])
    if trace and plot and trace.absolute() == plot.absolute():
        raise UserError(f"--trace and --plot both name {plot}")
    check_plot(plot)
    output.check_file("--trace", trace)
    timeout_s = options.seconds("--timeout", timeout)
    settings = Settings(options.seed(seed), timeout_s=timeout_s, strict=strict, ncu=ncu, energy=energy)
    timing = options.method(method, cache, constant)
    check_method(timing, selections)
    order = Order("profile", options.command_line(), timing, settings, options.device(device), out, options.tag(tag))

    def report(run: Run) -> int:
        code = run_report(as_json=as_json)(run)
        _write_files(run, trace, plot)
        return code

    watch_and_report(lambda watcher: start_run(order, selections, watcher), report)


def _write_files(run: Run, trace: Path | None, plot: Path | None) -> None:
    if trace:
        from kbench.report.timeline import timeline_json

        output.write_file(trace, timeline_json(run))
    if plot:
        from kbench.report.pictures.plots import profile_picture

        output.write_file(plot, profile_picture(run, plot.suffix.lower()[1:]))
