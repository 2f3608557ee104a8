"""`kbench show`."""

from typing import Annotated

import typer

from kbench.cli import options, output
from kbench.cli.plot import check_plot, write_plot
from kbench.errors import UserError
from kbench.records import store
from kbench.records.encode import run_csv, run_json


def command(
    name: Annotated[
        str, typer.Argument(metavar="RUN", help="A file, a run id or its start, a tag, or latest.")
    ] = "latest",
    form: options.FormatChoice = options.Format.table,
    plot: options.Plot = None,
    out: options.Out = options.RESULTS,
    as_json: options.Json = False,
) -> None:
    """Print a saved run."""
    from kbench.cli.progress import terminal_text
    from kbench.report.layout import paragraph
    from kbench.report.markdown import run_markdown
    from kbench.report.tables import provenance

    check_plot(plot)
    path, run = store.open_run(name, out, output.say)
    if plot and not any(result.time_us for result in run.results):
        raise UserError(f"--plot: {path} has no times to draw")
    if as_json or form == "json":
        output.emit(run_json(run).decode())
    elif form == "csv":
        output.emit(run_csv(run))
    elif form == "markdown":
        output.emit(run_markdown(run))
    else:
        output.emit("\n".join([terminal_text(run), *paragraph(provenance(run), output.width())]))
    write_plot(run, plot)
