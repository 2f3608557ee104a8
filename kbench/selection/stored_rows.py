"""Narrow stored rows by an op, `--impl` and `--case`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from kbench.errors import UserError, unknown
from kbench.records.schema import Case


class _Named(Protocol):
    op: str
    impl: str
    case: Case


Named = TypeVar("Named", bound=_Named)


def chosen(
    rows: Sequence[Named],
    op: str | None,
    impls: Sequence[str],
    specs: Sequence[str],
    *,
    on_gpu: bool,
    among: str | Path,
) -> list[Named]:
    rows = named(named(rows, "op", [op] if op else [], among), "impl", impls, among)
    if not specs:
        return list(rows)
    from kbench.selection.picks import cases_named

    cases = cases_named(dict.fromkeys(row.op for row in rows), specs, on_gpu=on_gpu)
    if found := [row for row in rows if row.case in cases.get(row.op, [])]:
        return found
    raise UserError(f"--case {specs[0]}: {among} has no such case")


def named(rows: Sequence[Named], kind: str, names: Sequence[str], among: str | Path) -> list[Named]:
    known = {getattr(row, kind) for row in rows}
    for name in set(names) - known:
        raise UserError(f"{among}: {unknown(kind, name, known)}")
    return [row for row in rows if getattr(row, kind) in (names or known)]
