"""`kbench nightly`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kbench import amounts
from kbench.cli import options, output
from kbench.errors import UserError
from kbench.records import store
from kbench.records.encode import run_json
from kbench.records.schema import Method, Night, Settings, method_flags
from kbench.text import encodable

if TYPE_CHECKING:
    from kbench.cli.progress import Watcher

_GOES_WITH_RESUME = {"resume", "out", "device", "as_json", "budget", "notify", "summary", "junit", "report", "quiet"}


def command(
    context: typer.Context,
    suite: Annotated[str, typer.Argument(metavar="SUITE", help="A suite's name or file, or an op.")] = "nightly",
    impl: options.Impls = None,
    case: options.Cases = None,
    device: options.Devices = "auto",
    threshold: Annotated[
        str | None,
        typer.Option("--threshold", metavar="PERCENT", help="The least change that counts.  [default: 2%]"),
    ] = None,
    budget: Annotated[
        str | None, typer.Option("--budget", metavar="TIME", help="Stop after this long, such as 90s, 30m or 2h.")
    ] = None,
    keep: Annotated[
        int | None, typer.Option("--keep", metavar="N", min=1, help="Remove all but the last N nights.")
    ] = None,
    notify: Annotated[
        str | None,
        typer.Option("--notify", metavar="COMMAND", help="Gets the summary on stdin when the verdict changes."),
    ] = None,
    summary: Annotated[Path | None, typer.Option("--summary", metavar="FILE", help="Copy the Markdown here.")] = None,
    junit: Annotated[Path | None, typer.Option("--junit", metavar="FILE", help="Copy the JUnit XML here.")] = None,
    report: Annotated[Path | None, typer.Option("--report", metavar="FILE", help="Write the HTML report.")] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print nothing if the night is green.")] = False,
    cache: options.Cache = options.CacheName.cold,
    constant: options.Constant = None,
    method: options.TimingMethod = options.MethodName.held,
    processes: options.Processes = options.DEFAULTS.processes,
    seed: options.Seed = None,
    timeout: options.Timeout = options.DEFAULTS.timeout_s,
    strict: options.StrictVerdict = False,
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
    """Run a suite, and judge it against the baseline and the nights before."""
    from kbench.engine.context import Order
    from kbench.engine.plan import check_method
    from kbench.selection.select import select
    from kbench.selection.suites import night_rules
    from kbench.workflows.nightly.delivery import Delivery, run_night
    from kbench.workflows.nightly.run import within
    from kbench.workflows.shard.dispatch import resume_any, start_any

    device, timing = options.devices(device), options.method(method, cache, constant)
    budget_s = None if budget is None else amounts.duration_s("--budget", budget)
    default = {} if threshold is None else {"": amounts.percent("--threshold", threshold)}
    for flag, path in (("--summary", summary), ("--junit", junit), ("--report", report)):
        output.check_file(flag, path)
    delivery = Delivery(out, summary, junit, report, notify, quiet, as_json)
    if resume is not None:
        options.refuse_with_resume(context, _GOES_WITH_RESUME)
        path, run = store.open_run(resume, out, output.say)
        if run.night is None:
            raise UserError(f"{path} is no night. Finish it with `kbench run --resume`.")
        if run.complete and run.night.exit_code is not None:
            output.say(f"{run.id} is complete already. Its summary is {path.with_suffix('.md')}")
            if as_json:
                output.emit(run_json(run).decode())
            raise typer.Exit(run.night.exit_code)
        run.night.budget_s = budget_s
        delivery.out = path.parent

        def finish(watcher: "Watcher") -> None:
            with within(budget_s):
                resume_any(run, path, device, watcher)

        run_night(run.night, finish, delivery)

    night = Night(suite=_name(suite, impl or [], case or [], timing))
    settings = Settings(
        options.seed(seed), options.DEFAULTS.seeds, processes, options.seconds("--timeout", timeout), strict
    )
    wishes = options.slurm(slurm, device, partition, gpus, time, shards)
    expects_gpu = device in ("auto", "all") and not wishes and _was_on_gpu(out)
    words, name = options.command_line(), options.tag(tag)
    order = Order(
        "nightly", words, timing, settings, device, out, name, night=night, slurm=wishes, expects_gpu=expects_gpu
    )

    def work(watcher: "Watcher") -> None:
        # A suite that no longer loads is a night's verdict too, and someone has to hear of it.
        rules, selections = night_rules(suite), select([suite], impl or [], case or [])
        check_method(timing, selections)
        night.thresholds, night.everything = {**rules.thresholds, **default}, rules.everything and not (impl or case)
        night.budget_s, night.keep = budget_s or rules.budget_s, keep or rules.keep
        with within(night.budget_s):
            start_any(order, selections, watcher)

    run_night(night, work, delivery)


def _name(suite: str, impls: list[str], cases: list[str], method: Method) -> str:
    """Nights of one name follow each other. One that was narrowed for a quick look is no news about the whole."""
    from kbench.problems.files import shown
    from kbench.selection.suites import suite_files, suite_path

    if path := suite_path(suite):
        suite = path.stem if suite_files().get(path.stem) == path.absolute() else shown(path)
    flags = [word for flag, given in (("--impl", impls), ("--case", cases)) for each in given for word in (flag, each)]
    return encodable(" ".join([suite, shlex.join([*flags, *method_flags(method)])]).strip())


def _was_on_gpu(out: Path) -> bool:
    kinds = (entry.environment.device_type for _, entry in store.entries(out) if entry and entry.night)
    return next(filter(None, kinds), None) == "cuda"
