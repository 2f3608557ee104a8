"""`kbench doctor`."""

import msgspec
import typer

from kbench.cli import options, output
from kbench.errors import UserError


def command(as_json: options.Json = False) -> None:
    """Say what this machine has, and what to do about what is missing."""
    from kbench.machine.checkup import checkup
    from kbench.render.layout import described
    from kbench.runner.run import describe
    from kbench.runner.server import fork_server

    environment = problem = None
    try:
        with fork_server() as server:
            environment = describe(server, "auto")
    except UserError as error:
        problem = str(error).removesuffix(" See `kbench doctor`.")
    items = checkup(environment, problem)
    if as_json:
        output.emit(msgspec.json.format(msgspec.json.encode({"items": items})).decode())
    else:
        entries = [
            (f"{'ok' if item.present else '--'}  {item.name}", f"{item.detail}\n{item.remedy or ''}") for item in items
        ]
        output.emit("\n".join(described(entries, output.width())))
    # Without torch nothing can run. All else that is missing only narrows what can.
    raise typer.Exit(0 if environment else 2)
