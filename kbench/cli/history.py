"""`kbench history`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import typer

from kbench.cli import options, output

if TYPE_CHECKING:
    from kbench.report.nightly.history import Found


def command(
    op: options.Op = None,
    impl: options.ImplNames = None,
    case: options.Cases = None,
    out: options.Out = options.RESULTS,
    as_json: options.Json = False,
) -> None:
    """Show each row's times through the saved runs, and the steps in them."""
    from kbench.report.nightly.history import BARS, PLAIN_BARS, history_json, history_text

    found = with_steps(out, op, impl or [], case or [])
    bars = BARS if sys.stdout.encoding.lower().startswith("utf") else PLAIN_BARS
    output.emit(history_json(found) if as_json else history_text(found, output.width(), bars, colour=output.colour()))


def exit_without_runs(out: Path) -> NoReturn:
    output.say(f"kbench: no timed runs in {out}. Make one with `kbench nightly`, or name another folder with --out.")
    raise typer.Exit(4)


def with_steps(out: Path, op: str | None, impls: list[str], cases: list[str]) -> "Found":
    from kbench.records.history import load_series
    from kbench.selection.stored_rows import chosen
    from kbench.stats.steps import find_steps

    series = load_series(out, output.say)
    if not series:
        exit_without_runs(out)
    on_gpu = max((each.readings[-1] for each in series), key=lambda each: each.started).environment.uuid is not None
    return [(each, find_steps(each)) for each in chosen(series, op, impls, cases, on_gpu=on_gpu, among=out)]
