"""`kbench report`."""

from pathlib import Path
from typing import Annotated

import typer

from kbench.cli import options, output
from kbench.engine.progress import Progress
from kbench.errors import UserError
from kbench.records.labels import DEFAULT_OUT
from kbench.selection.stored_rows import RowFilter
from kbench.system.outputs import check_file
from kbench.workflows.nightly.history import no_timed_runs
from kbench.workflows.nightly.report import write_report


def command(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="[default: report.html among the runs]", show_default=False)
    ] = None,
    op: options.Ops = None,
    impl: options.ImplNames = None,
    out: options.Out = DEFAULT_OUT,
) -> None:
    """Write one HTML file with what needs attention, the latest times and their history."""
    if file and file.suffix.lower() not in (".html", ".htm") and not str(file).startswith("/dev/"):
        raise UserError(f"{file}: the name must end in .html. To choose an op, use --op.")
    check_file("report", file)
    if not write_report(out, file or out / "report.html", RowFilter(op or [], impl or []), Progress(output.say)):
        raise no_timed_runs(out)
