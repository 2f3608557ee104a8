"""`kbench doctor`."""

from typing import Annotated

import typer

from kbench.cli import options, output
from kbench.engine.config import checked_device
from kbench.records.encode import indented_json
from kbench.report.checkup import checkup_text
from kbench.workflows.doctor import check_machine


def command(
    device: options.OneDevice = "auto",
    measure: Annotated[bool, typer.Option("--measure", help="Measure the GPU's roofline again.")] = False,
    as_json: options.Json = False,
) -> None:
    """Say what this machine has, what its GPU reaches, and what to do about what is missing."""
    checkup = check_machine(checked_device(device), output.say, measure=measure)
    output.emit(indented_json(checkup, 2) if as_json else checkup_text(checkup, output.width()))
    raise typer.Exit(0 if checkup.can_run else 2)
