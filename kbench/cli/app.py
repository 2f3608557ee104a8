"""The commands of `kbench`."""

from typing import Annotated

import typer

from kbench import __version__
from kbench.cli import (
    baseline,
    bisect,
    compare,
    doctor,
    history,
    listing,
    nightly,
    profile,
    report,
    run,
    schedule,
    show,
    test,
)
from kbench.workflows.new import starters as new

app = typer.Typer(
    help="Check GPU kernels against a reference, and time them in a way you can believe.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run")(run.command)
app.command("test")(test.command)
app.command("list")(listing.command)
app.command("new")(new.command)
app.command("show")(show.command)
app.command("compare")(compare.command)
app.command("profile")(profile.command)
app.command("nightly")(nightly.command)
app.command("history")(history.command)
app.command("report")(report.command)
app.command("bisect")(bisect.command)
app.command("schedule", context_settings={"ignore_unknown_options": True})(schedule.command)
app.add_typer(baseline.app, name="baseline")
app.command("doctor")(doctor.command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"kbench {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def dispatch(args: list[str]) -> None:
    app(test.with_sanitizer_named(args), prog_name="kbench")
