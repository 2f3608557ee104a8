"""What a suite file says about its nightly runs: thresholds, a time budget and how many to keep."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kbench import amounts
from kbench.errors import UserError, unknown
from kbench.problems.entry_points import row_name
from kbench.problems.files import files_in
from kbench.problems.impls import impl_files
from kbench.problems.native.find import op_files
from kbench.selection.suites import SuiteFile, suite_path
from kbench.system.paths import is_folder
from kbench.system.toml import Document, read_document


@dataclass(frozen=True)
class NightlyRules:
    # In percent, by op or op/impl. The one under "" is for all other rows.
    thresholds: dict[str, float] = field(default_factory=dict)
    budget_s: float | None = None
    keep: int | None = None
    # The suite lists no ops, so one that has gone is missing.
    everything: bool = False


def nightly_rules(target: str) -> NightlyRules:
    if (path := suite_path(target)) is None:
        return NightlyRules()
    document = read_document(path)
    suite = document.record([], SuiteFile)
    thresholds = {} if suite.threshold is None else {"": _amount(document, ["threshold"], suite.threshold)}
    for name, written in suite.thresholds.items():
        op, slash, impl = name.partition("/")
        if op not in op_files():
            raise document.error(["thresholds", name], unknown("op", op, op_files()))
        if slash and impl not in (known := _impls(suite, op, path.parent)):
            raise document.error(["thresholds", name], unknown(f"{op} impl", impl, known))
        if isinstance(written, dict):
            raise document.error(["thresholds", name], f'write an impl\'s threshold as "{op}/IMPL" = "5%"')
        thresholds[name] = _amount(document, ["thresholds", name], written)
    budget_s = None if suite.budget is None else _amount(document, ["budget"], suite.budget, amounts.duration_s)
    return NightlyRules(thresholds, budget_s, suite.keep, everything=not suite.ops)


def _impls(suite: SuiteFile, op: str, folder: Path) -> set[str]:
    entry = suite.ops.get(op)
    listed = entry.get("impls") if isinstance(entry, dict) else None
    written = list(map(str, listed)) if isinstance(listed, list) else []
    in_folders = (file.stem for each in written if is_folder(folder / each) for file in files_in(folder / each, ".py"))
    return {*impl_files(op), *map(row_name, written), *in_folders}


def _amount(
    document: Document, keys: list[str], written: Any, parse: Callable[[str, Any], float] = amounts.percent
) -> float:
    try:
        return parse(f"{keys[-1]} =", written)
    except UserError as error:
        raise document.error(keys, error) from None
