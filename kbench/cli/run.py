"""`kbench run`."""

from typing import Annotated

import typer

from kbench.cli import options, output
from kbench.errors import UserError
from kbench.records.schema import Settings

# A resumed run takes all else from its file.
_GOES_WITH_RESUME = {"resume", "out", "device", "as_json"}


def command(
    context: typer.Context,
    targets: options.Targets = None,
    impl: options.Impls = None,
    case: options.Cases = None,
    device: options.Device = "auto",
    cache: options.Cache = options.CacheName.cold,
    constant: options.Constant = None,
    method: options.TimingMethod = options.MethodName.held,
    processes: Annotated[
        int, typer.Option("--processes", metavar="N", min=3, max=32, help="Worker processes to take samples from.")
    ] = options.DEFAULTS.processes,
    seed: options.Seed = None,
    seeds: options.Seeds = options.DEFAULTS.seeds,
    timeout: options.Timeout = options.DEFAULTS.timeout_s,
    strict: options.Strict = False,
    tag: options.Tag = None,
    resume: Annotated[str | None, typer.Option("--resume", metavar="RUN", help="Finish an interrupted run.")] = None,
    out: options.Out = options.RESULTS,
    as_json: options.Json = False,
) -> None:
    """Check each impl, time it, and save the run."""
    from kbench.catalog.selection import select
    from kbench.cli.progress import run_report, watch_and_report
    from kbench.records import store
    from kbench.runner.plan import check_method
    from kbench.runner.resume import resume_run
    from kbench.runner.run import Order, start_run

    device = options.device(device)
    if resume is not None:
        for name in options.given(context, sorted(context.params.keys() - _GOES_WITH_RESUME)):
            given = "a target" if name == "targets" else f"--{name}"
            raise UserError(f"--resume keeps the run's own selection and method, so it cannot go with {given}")
        path, run = store.open_run(resume, out, output.say)
        watch_and_report(lambda watcher: resume_run(run, path, device, watcher), run_report(as_json=as_json))

    selections = select(options.targets(targets), impl or [], case or [])
    settings = Settings(options.seed(seed), seeds, processes, options.seconds("--timeout", timeout), strict)
    timing = options.method(method, cache, constant)
    check_method(timing, selections)
    order = Order("run", options.command_line(), timing, settings, device, out, options.tag(tag))
    watch_and_report(lambda watcher: start_run(order, selections, watcher), run_report(as_json=as_json))
