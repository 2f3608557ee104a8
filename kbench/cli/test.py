"""`kbench test`."""

from enum import StrEnum
from typing import Annotated

import typer

from kbench.cli import options
from kbench.records.schema import Method, Settings


class Tool(StrEnum):
    memcheck = "memcheck"
    racecheck = "racecheck"
    initcheck = "initcheck"
    synccheck = "synccheck"


def with_sanitizer_named(args: list[str]) -> list[str]:
    """typer has no flag with an optional value, so a bare --sanitize is given its default here."""
    following = [*args[1:], ""]
    return [
        "--sanitize=memcheck" if arg == "--sanitize" and not after.endswith("check") else arg
        for arg, after in zip(args, following, strict=False)
    ]


def command(
    targets: options.Targets = None,
    impl: options.Impls = None,
    case: options.Cases = None,
    sweep: options.Sweeps = None,
    device: options.Device = "auto",
    seed: options.Seed = None,
    seeds: options.Seeds = options.DEFAULTS.seeds,
    fuzz: Annotated[
        int,
        typer.Option("--fuzz", metavar="N", min=0, max=10_000, help="Also check N drawn cases, and shrink a failure."),
    ] = 0,
    sanitize: Annotated[
        Tool | None, typer.Option("--sanitize", help="Run under compute-sanitizer; memcheck if no tool is named.")
    ] = None,
    timeout: options.Timeout = options.DEFAULTS.timeout_s,
    strict: options.Strict = False,
    tag: options.Tag = None,
    out: options.Out = options.RESULTS,
    as_json: options.Json = False,
) -> None:
    """Check each impl on every case, without timing it."""
    from kbench.cli.progress import run_report, watch_and_report
    from kbench.engine.context import Order, start_run
    from kbench.engine.launchers.sanitizer import find_sanitizer
    from kbench.selection.sweep import select_swept

    selections = select_swept(options.targets(targets, impl), impl or [], case or [], sweep or [])
    if sanitize:
        find_sanitizer()
    tool = sanitize.value if sanitize else None
    settings = Settings(options.seed(seed), seeds, 1, options.seconds("--timeout", timeout), strict, tool)
    order = Order(
        "test", options.command_line(), Method(), settings, options.device(device), out, options.tag(tag), fuzz
    )
    watch_and_report(lambda watcher: start_run(order, selections, watcher), run_report(as_json=as_json))
