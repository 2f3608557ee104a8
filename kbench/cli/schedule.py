"""`kbench schedule`."""

import os
import re
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import kbench
from kbench.cli import options, output
from kbench.errors import UserError
from kbench.problems.files import shown
from kbench.records.schema import Slurm
from kbench.text import encodable, printable

# What decides which tools, libraries and caches a night finds.
_KEPT = ("PYTHONPATH", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_VISIBLE_DEVICES", "KBENCH_CACHE_DIR", "KBENCH_LOCK_DIR")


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
    from kbench.report.nightly import schedules
    from kbench.system.git import git

    clock = re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])", at.strip())
    if clock is None:
        raise UserError(f"--at {at}: give a time of day, such as 02:30")
    if only and scheduler != "systemd":
        raise UserError("--only goes with systemd")
    words = words or []
    night = _checked(context, words, scheduler)
    wishes = options.slurm(night["slurm"] or scheduler == "slurm", "auto", partition, gpus, time, None) or Slurm()
    if night["slurm"]:
        flags = {"--partition": partition, "--gpus": gpus, "--time": time}
        words += [f"{flag}={value}" for flag, value in flags.items() if value is not None]
        # This job only waits for the shards, which may each wait for a GPU.
        wishes = Slurm(partition=partition, gpus="0", minutes=wishes.minutes * (1 + (night["shards"] or wishes.shards)))
    run = ["/usr/bin/env", *_environment(scheduler), sys.executable, "-P", "-m", "kbench", "nightly", *words]
    for text in (str(Path.cwd()), *run):
        if printable(text) != text:
            raise UserError(f"'{encodable(text)}' has a control character or is not UTF-8, so it cannot be scheduled")
    prefix = git("rev-parse", "--show-prefix") or ""
    schedule = schedules.Schedule(str(Path.cwd()), prefix, run, int(clock[1]), int(clock[2]))
    if scheduler == "systemd":
        units = schedules.systemd(schedule)
        output.emit(units[only] if only else "\n".join(units.values()))
    elif scheduler == "slurm":
        output.emit(schedules.sbatch(schedule, wishes))
    else:
        output.emit((schedules.cron if scheduler == "cron" else schedules.github)(schedule))


def _checked(context: typer.Context, words: list[str], scheduler: Scheduler) -> dict[str, Any]:
    """A mistake is better found now than by the first night."""
    from kbench import amounts
    from kbench.selection.select import select
    from kbench.selection.suites import night_rules

    root: Any = context.find_root()
    night: dict[str, Any] = root.command.get_command(root, "nightly").make_context("nightly", list(words), root).params
    select([night["suite"]], night["impl"] or [], night["case"] or [])
    night_rules(night["suite"])
    options.slurm(night["slurm"], options.devices(night["device"]), None, None, None, night["shards"])
    for flag, parse in (("budget", amounts.duration_s), ("threshold", amounts.percent)):
        if night[flag] is not None:
            parse(f"--{flag}", night[flag])
    if night["resume"] is not None:
        raise UserError("--resume cannot be scheduled")
    if scheduler == "github" and (Path(night["out"]) != options.RESULTS or night["report"] or night["junit"]):
        raise UserError("the workflow chooses --out, --report and --junit itself")
    return night


def _environment(scheduler: Scheduler) -> list[str]:
    folders = [str(Path(sys.executable).parent), *os.get_exec_path()]
    path = dict.fromkeys(folder for folder in folders if Path(folder).is_absolute() and Path(folder).is_dir())
    kept = {"PATH": os.pathsep.join(path), **{name: os.environ[name] for name in _KEPT if name in os.environ}}
    if scheduler == "slurm":
        kept.pop("CUDA_VISIBLE_DEVICES", None)
    # `python -m kbench` in a checkout finds it through the current folder, which -P takes off the path.
    if Path(kbench.__file__).parents[1] == Path.cwd():
        kept["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path.cwd()), kept.get("PYTHONPATH")]))
    if scheduler == "github" and "PYTHONPATH" in kept:
        # The job must import the commit that it checked out, and not this folder.
        entries = kept["PYTHONPATH"].split(os.pathsep)
        kept["PYTHONPATH"] = os.pathsep.join(shown(Path(entry)) for entry in entries)
    return [f"{name}={value}" for name, value in kept.items()]
