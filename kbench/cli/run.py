"""`kbench run`."""

from functools import partial
from typing import Annotated

import msgspec
import typer

from kbench.cli import options, output
from kbench.cli.plot import check_plot, write_plot
from kbench.cli.progress import print_run, run_and_print
from kbench.cli.watch import refuse_with_watch, watch_and_print
from kbench.engine.config import DEFAULTS, for_screening
from kbench.errors import UserError
from kbench.records.lookup import open_run
from kbench.records.schema import Run, Settings
from kbench.workflows.dispatch import resume_run, start_run

_GOES_WITH_RESUME = {"resume", "out", "device", "as_json", "as_jsonl", "plot", "jobs"}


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
    quick: Annotated[bool, typer.Option("--quick", help="Screen: one process and fewer samples.")] = False,
    jobs: options.Jobs = DEFAULTS.jobs,
    seeds: options.Seeds = DEFAULTS.seeds,
    strict: options.Strict = False,
    cluster: options.SlurmFlags,
    resume: options.Resume = None,
    flags: options.RunFlags,
    as_json: options.Json = False,
    as_jsonl: options.Jsonl = False,
) -> None:
    """Check each impl, time it, and save the run."""

    def show(run: Run) -> int:
        code = print_run(run, as_json=as_json, as_jsonl=as_jsonl)
        write_plot(run, plot)
        return code

    device = options.devices(device)
    if as_jsonl:
        options.refuse_together("--jsonl", "prints a line for each result", json=as_json)
    if quick:
        options.refuse_together("--quick", "samples one process", processes=options.given(context, ["processes"]))
    if watch:
        refuse_with_watch(device, slurm=cluster.slurm, resume=resume is not None, as_json=as_json)
        options.refuse_together(
            "--watch", "compares each save with the last", quick=quick, jobs=jobs > 1, jsonl=as_jsonl
        )
    check_plot(plot)
    if resume is not None:
        options.refuse_with_resume(context, _GOES_WITH_RESUME)
        path, run = open_run(resume, flags.out, output.say)
        if run.night:
            raise UserError(f"{path} is a nightly run. Finish it with `kbench nightly --resume`.")
        if options.given(context, ["jobs"]):
            run.settings = msgspec.structs.replace(run.settings, jobs=jobs)
        run_and_print(partial(resume_run, run, path, device), show, as_jsonl=as_jsonl)
    settings = Settings(seeds=seeds, processes=processes, strict=strict, jobs=jobs)
    config = flags.config(options.query(targets, impl, case, sweep), device, timing.parsed(), settings)
    slurm = cluster.parsed(device)
    if watch:
        watch_and_print(config, plot)
    run_and_print(partial(start_run, for_screening(config) if quick else config, slurm), show, as_jsonl=as_jsonl)
