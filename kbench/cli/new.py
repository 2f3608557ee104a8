"""`kbench new`."""

from typing import Annotated

import typer

from kbench.cli import output
from kbench.workflows.new.starters import Language, write_starter


def command(
    name: Annotated[str, typer.Argument(metavar="NAME|OP/IMPL", help="A new op, or a new impl of an op.")],
    lang: Annotated[Language, typer.Option("--lang", help="What the impl is written in.")] = Language.torch,
) -> None:
    """Write a new op or impl that runs at once."""
    written = [f"Wrote {path}" for path in write_starter(name, lang)]
    output.emit("\n".join([*written, f"Next: kbench run {name.replace('/', ' --impl ')}"]))
