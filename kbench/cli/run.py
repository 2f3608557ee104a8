"""`kbench run`."""

from functools import partial
from typing import Annotated

import typer

from kbench.cli import options, output
from kbench.cli.plot import check_plot, write_plot
from kbench.cli.progress import print_run, run_and_print
from kbench.cli.watch import refuse_with_watch, watch_and_print
from kbench.engine.config import DEFAULTS
from kbench.errors import UserError
from kbench.records.lookup import open_run
from kbench.records.schema import Run, Settings
from kbench.workflows.dispatch import resume_run, start_run

_GOES_WITH_RESUME = {"resume", "out", "device", "as_json", "plot"}


@options.with_flag_groups
def command(
    *,
    context: typer.Context,
    targets: options.Targets = None,
    impl: options.Impls = None,
    case: options.Cases = None,
    sweep: options.Sweeps = None,
    plot: options.Plot = None,
    watch: Annotated[bool, typer.Option("--watch", help="Check and time again on each save, until Ctrl-C.")] = False,
    device: options.Devices = "auto",
    timing: options.MethodFlags,
    processes: options.Processes = DEFAULTS.processes,
    seeds: options.Seeds = DEFAULTS.seeds,
    strict: options.Strict = False,
    cluster: options.SlurmFlags,
    resume: options.Resume = None,
    flags: options.RunFlags,
    as_json: options.Json = False,
) -> None:
    """Check each impl, time it, and save the run."""

    def show(run: Run) -> int:
        code = print_run(run, as_json=as_json)
        write_plot(run, plot)
        return code

    device = options.devices(device)
    if watch:
        refuse_with_watch(device, slurm=cluster.slurm, resume=resume is not None, as_json=as_json)
    check_plot(plot)
    if resume is not None:
        options.refuse_with_resume(context, _GOES_WITH_RESUME)
        path, run = open_run(resume, flags.out, output.say)
        if run.night:
            raise UserError(f"{path} is a nightly run. Finish it with `kbench nightly --resume`.")
        run_and_print(partial(resume_run, run, path, device), show)
    settings = Settings(seeds=seeds, processes=processes, strict=strict)
    config = flags.config(options.query(targets, impl, case, sweep), device, timing.parsed(), settings)
    slurm = cluster.parsed(device)
    if watch:
        watch_and_print(config, plot)
    run_and_print(partial(start_run, config, slurm), show)
