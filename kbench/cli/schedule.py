"""`kbench schedule`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from kbench import amounts
from kbench.cli import nightly, options, output
from kbench.errors import UserError
from kbench.records.labels import default_out
from kbench.records.schema import SlurmOptions
from kbench.report.nightly import schedules
from kbench.selection.select import Query, select
from kbench.text import StrEnum
from kbench.workflows.nightly.rules import nightly_rules
from kbench.workflows.nightly.schedule import nightly_schedule

# What it does not know itself is for `kbench nightly`.
CONTEXT_SETTINGS = {"ignore_unknown_options": True}


class Scheduler(StrEnum):
    cron = "cron"
    systemd = "systemd"
    github = "github"
    slurm = "slurm"


class Unit(StrEnum):
    service = "service"
    timer = "timer"


def command(
    context: typer.Context,
    scheduler: Annotated[Scheduler, typer.Argument(metavar="cron|systemd|github|slurm", show_default=False)],
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[SUITE] [FLAGS]", help="For `kbench nightly`.", show_default=False)
    ] = None,
    at: Annotated[str, typer.Option("--at", metavar="HH:MM", help="Local time; on GitHub, UTC.")] = "02:17",
    only: Annotated[Unit | None, typer.Option("--only", help="systemd: print one of its two files.")] = None,
    partition: options.Partition = None,
    gpus: options.Gpus = None,
    time: options.JobTime = None,
) -> None:
    """Print a definition that runs `kbench nightly` in this folder with this Python. It installs nothing."""
    if only and scheduler != "systemd":
        raise UserError("--only goes with systemd")
    words = words or []
    given = _nightly_arguments(context, words, scheduler)
    job = (
        options.SlurmFlags(given["slurm"] or scheduler == "slurm", partition, gpus, time).parsed("auto")
        or SlurmOptions()
    )
    if given["slurm"]:
        flags = {"--partition": partition, "--gpus": gpus, "--time": time}
        words += [f"{flag}={value}" for flag, value in flags.items() if value is not None]
        # This job only waits for the shards, which may each wait for a GPU.
        job = SlurmOptions(partition=partition, gpus="0", minutes=job.minutes * (1 + (given["shards"] or job.shards)))
    schedule = nightly_schedule(scheduler, words, at)
    if scheduler == "systemd":
        units = schedules.systemd(schedule)
        output.emit(units[only] if only else "\n".join(units.values()))
    elif scheduler == "slurm":
        output.emit(schedules.sbatch(schedule, job))
    else:
        output.emit((schedules.cron if scheduler == "cron" else schedules.github)(schedule))


def _nightly_arguments(context: typer.Context, words: list[str], scheduler: Scheduler) -> dict[str, Any]:
    """A mistake is better found now than by the first nightly run."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command("nightly")(nightly.command)
    given = typer.main.get_command(app).make_context("nightly", list(words), context.find_root()).params
    select(Query([given["suite"]], given["impl"] or [], given["case"] or []))
    nightly_rules(given["suite"])
    options.SlurmFlags(given["slurm"], shards=given["shards"]).parsed(options.devices(given["device"]))
    for flag, parse in (("budget", amounts.duration_s), ("threshold", amounts.percent)):
        if given[flag] is not None:
            parse(f"--{flag}", given[flag])
    if given["resume"] is not None:
        raise UserError("--resume cannot be scheduled")
    if scheduler == "github" and (Path(given["out"]) != default_out() or given["report"] or given["junit"]):
        raise UserError("the workflow chooses --out, --report and --junit itself")
    return given
