"""`kbench run`."""

from functools import partial

import typer

from kbench.cli import options, output
from kbench.cli.plot import check_plot, write_plot
from kbench.errors import UserError
from kbench.records.schema import Run, Settings

_GOES_WITH_RESUME = {"resume", "out", "device", "as_json", "plot"}


def command(
    context: typer.Context,
    targets: options.Targets = None,
    impl: options.Impls = None,
    case: options.Cases = None,
    sweep: options.Sweeps = None,
    plot: options.Plot = None,
    watch: options.Watch = False,
    device: options.Devices = "auto",
    cache: options.Cache = options.CacheName.cold,
    constant: options.Constant = None,
    method: options.TimingMethod = options.MethodName.held,
    processes: options.Processes = options.DEFAULTS.processes,
    seed: options.Seed = None,
    seeds: options.Seeds = options.DEFAULTS.seeds,
    timeout: options.Timeout = options.DEFAULTS.timeout_s,
    strict: options.Strict = False,
    tag: options.Tag = None,
    slurm: options.OnSlurm = False,
    partition: options.Partition = None,
    gpus: options.Gpus = None,
    time: options.JobTime = None,
    shards: options.Shards = None,
    resume: options.Resume = None,
    out: options.Out = options.RESULTS,
    as_json: options.Json = False,
) -> None:
    """Check each impl, time it, and save the run."""
    from kbench.cli.progress import run_report, watch_and_report
    from kbench.engine.context import Order
    from kbench.engine.plan import check_method
    from kbench.records import store
    from kbench.selection.sweep import select_swept
    from kbench.workflows.shard.dispatch import resume_any, start_any

    def report(run: Run) -> int:
        code = run_report(as_json=as_json)(run)
        write_plot(run, plot)
        return code

    device = options.devices(device)
    if watch:
        options.refuse_with_watch(device, slurm=slurm, resume=resume is not None, as_json=as_json)
    check_plot(plot)
    if resume is not None:
        options.refuse_with_resume(context, _GOES_WITH_RESUME)
        path, run = store.open_run(resume, out, output.say)
        if run.night:
            raise UserError(f"{path} is a night. Finish it with `kbench nightly --resume`.")
        watch_and_report(lambda watcher: resume_any(run, path, device, watcher), report)

    choose = partial(select_swept, options.targets(targets, impl), impl or [], case or [], sweep or [])
    selections = choose()
    settings = Settings(options.seed(seed), seeds, processes, options.seconds("--timeout", timeout), strict)
    timing = options.method(method, cache, constant)
    check_method(timing, selections)
    wishes = options.slurm(slurm, device, partition, gpus, time, shards)
    order = Order("run", options.command_line(), timing, settings, device, out, options.tag(tag), slurm=wishes)
    if watch:
        from kbench.cli.watch import watch_saves
        from kbench.workflows.watch.files import Watched

        watch_saves(order, Watched(options.targets(targets, impl), choose), plot)
    watch_and_report(lambda watcher: start_any(order, selections, watcher), report)
