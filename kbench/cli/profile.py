"""`kbench profile`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from kbench.cli import options, output
from kbench.cli.plot import check_plot
from kbench.cli.progress import print_run, run_and_print
from kbench.engine.config import checked_device
from kbench.errors import UserError
from kbench.records.schema import Run, Settings
from kbench.report.timeline import timeline_json
from kbench.system.outputs import check_file, write_file
from kbench.workflows.profile.run import run_profile


@options.with_flag_groups
def command(
    *,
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
    device: options.OneDevice = "auto",
    timing: options.MethodFlags,
    strict: options.Strict = False,
    flags: options.RunFlags,
    as_json: options.Json = False,
) -> None:
    """Show where a call's time goes, and how far it is from the GPU's roofline."""

    def show(run: Run) -> int:
        code = print_run(run, as_json=as_json)
        if trace:
            write_file(trace, timeline_json(run), output.say)
        if plot:
            # matplotlib takes most of a second to import.
            from kbench.report.pictures.plots import profile_picture

            write_file(plot, profile_picture(run, plot.suffix.lower()[1:]), output.say)
        return code

    if trace and plot and trace.absolute() == plot.absolute():
        raise UserError(f"--trace and --plot both name {plot}")
    check_plot(plot)
    check_file("--trace", trace)
    settings = Settings(strict=strict, ncu=ncu, energy=energy)
    config = flags.config(options.query(targets, impl, case), checked_device(device), timing.parsed(), settings)
    run_and_print(partial(run_profile, config), show)
