"""The commands of `kbench`."""

import importlib
from collections.abc import Iterable
from typing import Annotated

import typer

from kbench import __version__

# Each one's module in this package has a function `command`, or a typer `app` of subcommands.
_COMMANDS = {
    "run": "run",
    "test": "test",
    "list": "listing",
    "new": "new",
    "capture": "capture",
    "show": "show",
    "compare": "compare",
    "profile": "profile",
    "tune": "tune",
    "nightly": "nightly",
    "history": "history",
    "report": "report",
    "bisect": "bisect",
    "schedule": "schedule",
    "baseline": "baseline",
    "doctor": "doctor",
}


def build_app(names: Iterable[str] = _COMMANDS) -> typer.Typer:
    app = typer.Typer(
        help="Check GPU kernels against a reference, and time them in a way you can believe.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name in names:
        module = importlib.import_module(f"kbench.cli.{_COMMANDS[name]}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command(name, context_settings=getattr(module, "CONTEXT_SETTINGS", None))(module.command)
    return app


def dispatch(args: list[str]) -> None:
    # Only the command that was asked for is imported, so that the light ones start at once.
    app = build_app(args[:1] if args and args[0] in _COMMANDS else _COMMANDS)
    app(_with_sanitizer_named(args), prog_name="kbench")


def _with_sanitizer_named(args: list[str]) -> list[str]:
    """typer has no flag with an optional value, so a bare --sanitize is given its default here."""
    # Only `test` has the flag. After `capture` it would be a script's.
    if args[:1] != ["test"]:
        return args
    following = [*args[1:], ""]
    return [
        "--sanitize=memcheck" if arg == "--sanitize" and not after.endswith("check") else arg
        for arg, after in zip(args, following, strict=False)
    ]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"kbench {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass
