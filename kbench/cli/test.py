"""`kbench test`."""

from functools import partial
from typing import Annotated

import typer

from kbench.cli import options
from kbench.cli.progress import print_run, run_and_print
from kbench.engine.config import DEFAULTS, checked_device
from kbench.records.schema import Settings
from kbench.text import StrEnum
from kbench.workflows.test.run import run_tests


class Tool(StrEnum):
    memcheck = "memcheck"
    racecheck = "racecheck"
    initcheck = "initcheck"
    synccheck = "synccheck"


@options.with_flag_groups
def command(
    *,
    targets: options.Targets = None,
    impl: options.Impls = None,
    case: options.Cases = None,
    sweep: options.Sweeps = None,
    device: options.OneDevice = "auto",
    timing: options.MethodFlags,
    jobs: options.Jobs = DEFAULTS.jobs,
    seeds: options.Seeds = DEFAULTS.seeds,
    fuzz: Annotated[
        int,
        typer.Option("--fuzz", metavar="N", min=0, max=10_000, help="Also check N drawn cases, and shrink a failure."),
    ] = 0,
    sanitize: Annotated[
        Tool | None, typer.Option("--sanitize", help="Run under compute-sanitizer; memcheck if no tool is named.")
    ] = None,
    strict: options.Strict = False,
    flags: options.RunFlags,
    as_json: options.Json = False,
    as_jsonl: options.Jsonl = False,
) -> None:
    """Check each impl on every case, without timing it."""
    if as_jsonl:
        options.refuse_together("--jsonl", "prints a line for each result", json=as_json)
    if sanitize:
        options.refuse_together("--sanitize", "watches one process at a time", jobs=jobs > 1)
    sanitizer = sanitize.value if sanitize else None
    settings = Settings(seeds=seeds, processes=1, strict=strict, sanitizer=sanitizer, jobs=jobs)
    config = flags.config(options.query(targets, impl, case, sweep), checked_device(device), timing.parsed(), settings)
    show = partial(print_run, as_json=as_json, as_jsonl=as_jsonl)
    run_and_print(partial(run_tests, config, fuzz), show, as_jsonl=as_jsonl)
