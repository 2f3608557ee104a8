"""The `kbench` command."""

import io
import os
import signal
import sys
from typing import Annotated, NoReturn

import typer

from kbench import __version__
from kbench.cli import doctor, listing, run, show, test
from kbench.cli.output import Stopped, say
from kbench.errors import UserError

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
app.command("show")(show.command)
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


def _stop(number: int, _: object) -> NoReturn:
    # A second signal must not cut short the saving and the cleaning up that the first one starts.
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.SIG_IGN)
    raise Stopped(number)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP.
                signal.signal(number, _stop)
        app(test.with_sanitizer_named(sys.argv[1:]), prog_name="kbench")
    except UserError as error:
        say(f"kbench: {error}")
        sys.exit(2)
    except Stopped as stop:
        sys.exit(128 + stop.number)
    except OSError as error:
        say(f"kbench: {f'{os.fsdecode(error.filename)}: ' if error.filename else ''}{error.strerror or error}")
        sys.exit(2)
