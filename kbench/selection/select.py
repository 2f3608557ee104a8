"""Turn a command's targets, `--impl` and `--case` into ops, impls and cases."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kbench.errors import UserError, unknown
from kbench.problems.cases import MAX_CASES
from kbench.problems.entry_points import entry_point
from kbench.problems.impls import Impl, impl_at
from kbench.problems.op import Op
from kbench.selection.names import named_apart
from kbench.selection.picks import Selection, with_cases
from kbench.selection.sweep import swept_specs
from kbench.selection.targets import (
    find_impls,
    folder_of_impls,
    is_path,
    op_of_file,
    op_of_folder,
    selections_for,
    with_baseline,
    with_solutions,
)


@dataclass(frozen=True)
class Query:
    """What to run, as the user wrote it."""

    targets: Sequence[str] = ()
    impls: Sequence[str] = ()
    cases: Sequence[str] = ()
    sweeps: Sequence[str] = ()


def select(query: Query) -> list[Selection]:
    chosen = [selection for target in query.targets for selection in selections_for(target)]
    specs = swept_specs(query.cases, query.sweeps, _multiples(chosen)) if query.sweeps else query.cases
    if len(specs) > MAX_CASES:
        raise UserError(f"{len(specs):,} cases were given, and the limit is {MAX_CASES:,}")
    _require_own_names(chosen)
    if query.impls:
        chosen = (with_solutions if any(each.in_set for each in chosen) else _with_impls)(chosen, query.impls)
    if specs:
        chosen = with_cases(chosen, specs, "--sweep gives the case" if query.sweeps else "--case")
    return named_apart(chosen)


def _multiples(chosen: Sequence[Selection]) -> dict[str, int]:
    found: dict[str, int] = {}
    for name, param in (item for each in chosen for item in each.op.params.items()):
        found[name] = math.lcm(found.get(name, 1), param.multiple_of)
    return found


def _require_own_names(chosen: Sequence[Selection]) -> None:
    first: dict[str, Op] = {}
    for op in (each.op for each in chosen):
        if first.setdefault(op.name, op).target != op.target:
            raise UserError(f"{first[op.name].target} and {op.target} would share the name {op.name}. Run them apart.")


def _with_impls(chosen: list[Selection], impls: Sequence[str]) -> list[Selection]:
    ops = {selection.op.name: selection.op for selection in chosen}
    wanted: dict[str, list[Impl]] = {name: [] for name in ops}
    for written in impls:
        if len(ops) == 1:
            owners = list(ops)
        elif point := entry_point(written):
            owners = [each.op.name for each in chosen if any(impl.name == point.name for impl in each.impls)]
            if not owners:
                raise UserError(f"{written}: cannot tell which of {', '.join(ops)} this implements. Name one op.")
        elif (folder := folder_of_impls(ops.values(), written)) or is_path(written):
            target = op_of_folder(folder) if folder else op_of_file(impl_at(Path(written)).path)
            owners = [name for name in ops if ops[name].target == target]
            if not owners:
                raise UserError(f"{written}: cannot tell which of {', '.join(ops)} this implements. Name one op.")
        else:
            owners = [name for name in ops if written in ops[name].named_impls()]
            if not owners:
                raise unknown("impl", written, (impl for op in ops.values() for impl in op.named_impls()))
        for name in dict.fromkeys(owners):
            wanted[name] += find_impls(ops[name], written)
    return [
        replace(selection, impls=with_baseline(selection.op, wanted[selection.op.name]), whole=False)
        for selection in chosen
        if wanted[selection.op.name]
    ]
