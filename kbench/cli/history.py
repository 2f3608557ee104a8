"""`kbench history`."""

import sys

from kbench.cli import options, output
from kbench.records.labels import DEFAULT_OUT
from kbench.report.nightly.history import BARS, PLAIN_BARS, history_json, history_text
from kbench.selection.stored_rows import RowFilter
from kbench.workflows.nightly.history import history


def command(
    op: options.OnlyOp = None,
    impl: options.ImplNames = None,
    case: options.Cases = None,
    out: options.Out = DEFAULT_OUT,
    as_json: options.Json = False,
) -> None:
    """Show each row's times through the saved runs, and the steps in them."""
    found = history(out, RowFilter([op] if op else [], impl or [], case or []), output.say)
    bars = BARS if sys.stdout.encoding.lower().startswith("utf") else PLAIN_BARS
    output.emit(history_json(found) if as_json else history_text(found, output.width(), bars, colour=output.colour()))
