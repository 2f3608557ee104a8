"""`kbench nightly`."""

from pathlib import Path
from typing import Annotated

import typer

from kbench import amounts
from kbench.cli import options, output
from kbench.cli.progress import TerminalProgress, say_where
from kbench.engine.config import DEFAULTS
from kbench.engine.progress import Progress
from kbench.errors import NoAnswer, Stopped, UserError, os_error_text
from kbench.records.encode import run_json
from kbench.records.labels import out_flag
from kbench.records.lookup import open_run
from kbench.records.schema import Settings
from kbench.report.nightly.summary import nightly_json, nightly_text
from kbench.selection.select import Query
from kbench.selection.stored_rows import RowFilter
from kbench.system.outputs import check_file
from kbench.text import encodable
from kbench.workflows.nightly.delivery import Delivery, NightlyOutcome, deliver_again
from kbench.workflows.nightly.report import write_report
from kbench.workflows.nightly.run import NightlyConfig, not_run, resume_nightly, run_nightly

_GOES_WITH_RESUME = {"resume", "out", "device", "as_json", "budget", "notify", "summary", "junit", "report", "quiet"}


@options.with_flag_groups
def command(
    *,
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
        int | None, typer.Option("--keep", metavar="N", min=1, help="Remove all but the last N runs.")
    ] = None,
    require_baseline: Annotated[
        bool, typer.Option("--require-baseline", help="Exit 2 if there is no baseline yet, and do not start one.")
    ] = False,
    notify: Annotated[
        str | None,
        typer.Option("--notify", metavar="COMMAND", help="Gets the summary on stdin when the verdict changes."),
    ] = None,
    summary: Annotated[Path | None, typer.Option("--summary", metavar="FILE", help="Copy the Markdown here.")] = None,
    junit: Annotated[Path | None, typer.Option("--junit", metavar="FILE", help="Copy the JUnit XML here.")] = None,
    report: Annotated[Path | None, typer.Option("--report", metavar="FILE", help="Write the HTML report.")] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print nothing if the run is green.")] = False,
    timing: options.MethodFlags,
    processes: options.Processes = DEFAULTS.processes,
    strict: options.StrictVerdict = False,
    cluster: options.SlurmFlags,
    resume: options.Resume = None,
    flags: options.RunFlags,
    as_json: options.Json = False,
) -> None:
    """Run a suite, and judge it against the baseline and the nightly runs before."""
    delivery, progress = Delivery(summary, junit, notify), TerminalProgress(quiet=quiet)
    try:
        device = options.devices(device)
        for flag, path in (("--summary", summary), ("--junit", junit), ("--report", report)):
            check_file(flag, path)
        if resume is not None:
            options.refuse_with_resume(context, _GOES_WITH_RESUME)
        query, settings = Query([suite], impl or [], case or []), Settings(processes=processes, strict=strict)
        config = NightlyConfig(
            flags.config(query, device, timing.parsed(), settings),
            cluster.parsed(device),
            None if threshold is None else amounts.percent("--threshold", threshold),
            None if budget is None else amounts.duration_s("--budget", budget),
            keep,
            require_baseline,
            delivery,
        )
        outcome = run_nightly(config, progress) if resume is None else _resume(resume, config, progress, as_json)
    except (UserError, OSError) as error:
        refusal = error if isinstance(error, UserError) else UserError(os_error_text(error))
        outcome = not_run(encodable(suite), options.command_line(), refusal, delivery, progress)
    out = outcome.path.parent if outcome.path else flags.out
    if progress.run or not isinstance(outcome.error, UserError | NoAnswer):
        _print(outcome, out, quiet=quiet, as_json=as_json)
    if isinstance(outcome.error, Stopped):
        raise outcome.error
    if outcome.error:
        output.say(f"kbench: {outcome.error}")
    if report and outcome.path:
        write_report(out, report, RowFilter(), progress)
    raise typer.Exit(outcome.exit_code)


def _resume(name: str, config: NightlyConfig, progress: Progress, as_json: bool) -> NightlyOutcome:
    path, run = open_run(name, config.run.out, output.say)
    if run.night is None:
        raise UserError(f"{path} is no nightly run. Finish it with `kbench run --resume`.")
    if run.complete and run.night.exit_code is not None:
        output.say(f"{run.id} is complete already. Its summary is {path.with_suffix('.md')}")
        deliver_again(path, config.delivery, progress.notice)
        if as_json:
            output.emit(run_json(run).decode())
        raise typer.Exit(run.night.exit_code)
    return resume_nightly(run, path, config, progress)


def _print(outcome: NightlyOutcome, out: Path, *, quiet: bool, as_json: bool) -> None:
    run, wanted = outcome.run, bool(outcome.exit_code) or not quiet
    if as_json:
        output.emit(nightly_json(run, outcome.comparison))
    elif wanted:
        output.emit(nightly_text(run, outcome.comparison, out_flag(out), output.width(), colour=output.colour()))
    if wanted and outcome.path and run.jobs:
        say_where(run, outcome.path)
