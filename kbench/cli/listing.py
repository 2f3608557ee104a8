"""`kbench list`."""

from typing import Annotated

import typer

from kbench.cli import options, output


def command(
    op: Annotated[str | None, typer.Argument(metavar="OP", help="Show this op's impls, parameters and cases.")] = None,
    as_json: options.Json = False,
) -> None:
    """List the ops, impls and suites found here and built in."""
    from kbench.problems.impls import load_impl
    from kbench.problems.native.find import load_op, op_files
    from kbench.report.catalog import catalog_json, catalog_text, op_text
    from kbench.selection.suites import suite_description, suite_files

    ops = [load_op(name) for name in ([op] if op else op_files())]
    impls = {each.name: [load_impl(*item) for item in each.impls().items()] for each in ops}
    suites = {} if op else {name: suite_description(path) for name, path in suite_files().items()}
    if as_json:
        output.emit(catalog_json(ops, impls, suites))
    else:
        output.emit(
            op_text(ops[0], impls[ops[0].name], output.width())
            if op
            else catalog_text(ops, impls, suites, output.width())
        )
