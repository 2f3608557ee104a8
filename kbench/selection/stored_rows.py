"""Narrow stored rows by an op, `--impl` and `--case`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from kbench.errors import UserError, unknown
from kbench.records.schema import Case
from kbench.selection.picks import cases_named


class _Named(Protocol):
    op: str
    impl: str
    case: Case


Named = TypeVar("Named", bound=_Named)


@dataclass(frozen=True)
class RowFilter:
    ops: Sequence[str] = ()
    impls: Sequence[str] = ()
    cases: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.ops or self.impls or self.cases)

    def admits(self, op: str, impl: str) -> bool:
        return op in (self.ops or [op]) and impl in (self.impls or [impl])


def filter_rows(rows: Sequence[Named], wanted: RowFilter, among: str | Path, *, on_gpu: bool = False) -> list[Named]:
    """`among` says where the rows are from. A name or a case that none of them has is a mistake."""
    named = _named(_named(rows, "op", wanted.ops, among), "impl", wanted.impls, among)
    if not wanted.cases:
        return named
    cases = cases_named(dict.fromkeys(row.op for row in named), wanted.cases, on_gpu=on_gpu)
    if found := [row for row in named if row.case in cases.get(row.op, [])]:
        return found
    raise UserError(f"--case {wanted.cases[0]}: {among} has no such case")


def _named(rows: Sequence[Named], kind: str, names: Sequence[str], among: str | Path) -> list[Named]:
    known = {getattr(row, kind) for row in rows}
    for name in set(names) - known:
        raise UserError(f"{among}: {unknown(kind, name, known)}")
    return [row for row in rows if getattr(row, kind) in (names or known)]
