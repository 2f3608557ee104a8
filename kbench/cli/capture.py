"""`kbench capture`."""

from typing import Annotated

import typer

from kbench.amounts import size_bytes
from kbench.cli import output
from kbench.errors import UserError
from kbench.report.capture import capture_lines, survey_lines
from kbench.workflows.capture.run import CaptureConfig, capture, capture_exit_code, survey

# What follows the script's name is the script's.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}


def command(
    script: Annotated[
        list[str] | None, typer.Argument(metavar="-- SCRIPT ARGS...", help="A Python script, or -m MODULE.")
    ] = None,
    function: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="package.module:NAME, FILE.py:NAME or aten::NAME. Repeatable."),
    ] = None,
    reference: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A function to check against, for each --function.")
    ] = None,
    max_size: Annotated[str, typer.Option(metavar="SIZE", help="The limit on each op's real input values.")] = "64M",
) -> None:
    """Record a script's calls as an op. Without --function, list what takes its time."""
    config = CaptureConfig(script or [], function or [], reference or [], size_bytes("--max-size", max_size))
    if reference and not function:
        raise UserError("--reference needs a --function")
    raise typer.Exit(_capture(config) if function else _survey(config))


def _capture(config: CaptureConfig) -> int:
    code, captured = capture(config)
    # The standard output is the script's.
    for line in capture_lines(code, captured, output.width()):
        output.say(line)
    return capture_exit_code(code, captured)


def _survey(config: CaptureConfig) -> int:
    code, script, found = survey(config.script)
    if code:
        output.say(f"The script ended with exit code {code}.")
    if not (found and found.time_us):
        output.say("There is nothing to list: the script's own process ran no torch operator, or did not end normally.")
        return code or 4
    output.emit("\n".join(survey_lines(found, script, output.width())))
    return code
