"""`kbench doctor`."""

from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from kbench.cli import options, output
from kbench.errors import UserError
from kbench.records.roofline import Limits
from kbench.records.schema import Environment, Method

if TYPE_CHECKING:
    from kbench.engine.process import Launcher


def command(
    device: options.Device = "auto",
    measure: Annotated[bool, typer.Option("--measure", help="Measure the card's limits again.")] = False,
    as_json: options.Json = False,
) -> None:
    """Say what this machine has, what its card reaches, and what to do about what is missing."""
    from kbench.engine.context import describe
    from kbench.engine.launchers.fork import fork_server
    from kbench.report.layout import described
    from kbench.report.roofline import limits_lines
    from kbench.workflows.doctor import checkup

    environment = problem = limits = None
    device = options.device(device)
    try:
        with fork_server() as server:
            environment = describe(server, device)
            limits = _limits(server, environment, again=measure)
    except UserError as error:
        if environment or device != "auto":
            raise
        problem = str(error).removesuffix(" See `kbench doctor`.")
    items = checkup(environment, problem)
    if as_json:
        output.emit(msgspec.json.format(msgspec.json.encode({"items": items, "limits": limits})).decode())
    else:
        entries = [
            (f"{'ok' if item.present else '--'}  {item.name}", f"{item.detail}\n{item.remedy or ''}") for item in items
        ]
        output.emit("\n".join([*described(entries, output.width()), *(["", *limits_lines(limits)] if limits else [])]))
    # Without torch nothing can run. All else that is missing only narrows what can.
    raise typer.Exit(0 if environment else 2)


def _limits(launcher: "Launcher", environment: Environment, *, again: bool) -> Limits | None:
    from kbench.engine.lock import gpu_lock
    from kbench.engine.roofline import cached_limits, card_limits

    # Only measuring has to wait for a run that is using the card.
    if not again and (kept := cached_limits(environment, Method())):
        return kept
    with gpu_lock(environment.uuid, timing=True, notice=output.say):
        return card_limits(launcher, environment, Method(), output.say, again=again)
