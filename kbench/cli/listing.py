"""`kbench list`."""

from typing import Annotated

import typer

from kbench.cli import options, output
from kbench.report.catalog import catalog_json, catalog_text, op_text
from kbench.selection.catalog import load_catalog


def command(
    op: Annotated[str | None, typer.Argument(metavar="OP", help="Show this op's impls, parameters and cases.")] = None,
    as_json: options.Json = False,
) -> None:
    """List the ops, impls and suites found here and built in."""
    catalog = load_catalog(op)
    if as_json:
        output.emit(catalog_json(catalog))
    elif op:
        output.emit(op_text(catalog.ops[0], catalog.impls[catalog.ops[0].name], output.width()))
    else:
        output.emit(catalog_text(catalog, output.width()))
