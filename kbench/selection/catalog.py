"""Everything that can be run from here, for `kbench list`."""

from dataclasses import dataclass

from kbench.problems.formats import load_op
from kbench.problems.impls import Impl, load_impl
from kbench.problems.native.find import native_op, op_files
from kbench.problems.op import Op
from kbench.selection.suites import SuiteFile, suite_files
from kbench.system.toml import read_document


@dataclass(frozen=True)
class Catalog:
    ops: list[Op]
    # By the op's name.
    impls: dict[str, list[Impl]]
    # Each suite's description.
    suites: dict[str, str]


def load_catalog(only: str | None = None) -> Catalog:
    ops = [load_op(only)] if only else [native_op(*item) for item in op_files().items()]
    impls = {op.name: [load_impl(*item) for item in op.impls().items()] for op in ops}
    suites = {} if only else suite_files()
    return Catalog(
        ops, impls, {name: read_document(path).record([], SuiteFile).description for name, path in suites.items()}
    )
