"""A selection of an op's impls and cases, and the cases that `--case` picks."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from kbench.errors import UserError
from kbench.problems.cases import parse_assignments
from kbench.problems.formats import load_op
from kbench.problems.impls import Impl
from kbench.problems.native.find import op_files
from kbench.problems.op import Op
from kbench.records.schema import Case

# An index stays unresolved until the device is known, since the CPU has a list of cases of its own.
Pick = Case | int


@dataclass(frozen=True)
class Selection:
    op: Op
    impls: list[Impl]
    picks: list[Pick]
    # No impl was named, so these are all that were found.
    whole: bool = False
    # One of a folder of problems. Its impls are named for their folders of solutions.
    in_set: bool = False
    # Those that its suite asks for.
    methods: tuple[str, ...] = ()
    modes: tuple[str, ...] = ()


def resolve_picks(selection: Selection, *, on_gpu: bool) -> list[Case]:
    listed = selection.op.timed_cases(on_gpu=on_gpu)
    for pick in selection.picks:
        if isinstance(pick, int) and pick >= len(listed):
            raise UserError(
                f"case {pick} is out of range: {selection.op.name} has cases 0 to {len(listed) - 1} on the "
                f"{'GPU' if on_gpu else 'CPU'}. See `kbench list {selection.op.name}`."
            )
    return [listed[pick] if isinstance(pick, int) else pick for pick in selection.picks] or listed


def cases_named(ops: Iterable[str], specs: Sequence[str], *, on_gpu: bool) -> dict[str, list[Case]]:
    """What `--case` means among stored rows."""
    chosen = with_cases([Selection(load_op(op), [], []) for op in ops if op in op_files()], specs)
    return {each.op.name: resolve_picks(each, on_gpu=on_gpu) for each in chosen}


def with_cases(chosen: list[Selection], specs: Sequence[str], origin: str = "--case") -> list[Selection]:
    """Each spec goes to the ops that have its parameters."""
    picks: list[list[Pick]] = [[] for _ in chosen]
    for spec in specs:
        names: set[str] = set()
        with contextlib.suppress(UserError):
            names = set(parse_assignments(spec)) - {"seed"}
        known = [len(names & set(selection.op.params)) for selection in chosen]
        for selection, own, count in zip(chosen, picks, known, strict=True):
            if count == max(known):
                try:
                    own.append(parse_pick(selection.op, spec))
                except UserError as error:
                    raise UserError(f"{origin} '{spec}' for {selection.op.name}: {error}") from None
    return [replace(selection, picks=own) for selection, own in zip(chosen, picks, strict=True) if own]


def parse_pick(op: Op, spec: str) -> Pick:
    spec = spec.strip()
    if spec.lower() == "last":
        return -1
    if re.fullmatch(r"[0-9]{1,18}", spec):
        return int(spec)
    given = parse_assignments(spec)
    if "seed" not in op.params:
        # GPU MODE's case lines end in a seed. Here every call has its own, drawn from --seed.
        given.pop("seed", None)
    return op.case(given)
