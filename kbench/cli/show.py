"""`kbench show`."""

from typing import Annotated

import typer

from kbench.cli import options, output
from kbench.cli.plot import check_plot, write_plot
from kbench.cli.progress import terminal_text
from kbench.errors import UserError
from kbench.records.labels import DEFAULT_OUT
from kbench.records.lookup import open_run
from kbench.records.schema import TUNE
from kbench.report.exports import EXPORTS
from kbench.report.layout import paragraph
from kbench.report.tables import provenance


def command(
    name: Annotated[
        str, typer.Argument(metavar="RUN", help="A file, a run id or its start, a tag, or latest.")
    ] = "latest",
    form: options.FormatChoice = options.TABLE,
    plot: options.Plot = None,
    out: options.Out = DEFAULT_OUT,
    as_json: options.Json = False,
) -> None:
    """Print a saved run."""
    check_plot(plot)
    path, run = open_run(name, out, output.say)
    if plot and run.kind == TUNE:
        raise UserError(f"--plot: {path} ranks configurations, and has no curves to draw")
    if plot and not any(result.time_us for result in run.results):
        raise UserError(f"--plot: {path} has no times to draw")
    if export := EXPORTS.get("json" if as_json else form.value):
        output.emit(export.run(run))
    else:
        output.emit("\n".join([terminal_text(run), *paragraph(provenance(run), output.width())]))
    write_plot(run, plot)
