"""Turn a command's targets, `--impl` and `--case` into ops, impls and cases."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import Struct

from kbench.catalog.cases import MAX_CASES, make_case, parse_assignments
from kbench.catalog.document import read_document
from kbench.catalog.files import shown
from kbench.catalog.impls import Impl, impl_files, load_impl
from kbench.catalog.ops import Op, load_op, op_files
from kbench.catalog.suites import SuiteFile, suite_files, suite_path
from kbench.errors import UserError, unknown
from kbench.records.schema import Case
from kbench.records.store import is_file
from kbench.text import encodable

# An index stays unresolved until the device is known, since the CPU has a list of cases of its own.
Pick = Case | int


@dataclass(frozen=True)
class Selection:
    op: Op
    impls: list[Impl]
    picks: list[Pick]
    # No impl was named, so these are all that were found.
    whole: bool = False


class _SuiteEntry(Struct):
    impls: list[str] = []
    cases: list[int | str | dict[str, Any]] = []


def select(targets: Sequence[str], impls: Sequence[str], specs: Sequence[str]) -> list[Selection]:
    if len(specs) > MAX_CASES:
        raise UserError(f"{len(specs):,} cases were given, and the limit is {MAX_CASES:,}")
    chosen = [selection for target in targets for selection in _target(target)]
    if impls:
        chosen = _with_impls(chosen, impls)
    if specs:
        chosen = with_cases(chosen, specs)
    return named_apart(chosen)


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


def find_impl(op: Op, written: str, folder: Path = Path()) -> Impl:
    """An impl by name, or by a path that is relative to `folder`."""
    if is_path(written):
        return _impl_at(folder / Path(written).expanduser())
    files = impl_files(op.name)
    if written not in files:
        raise unknown(f"{op.name} impl", written, files)
    return load_impl(written, files[written])


def is_path(written: str) -> bool:
    return written.endswith(".py") or "/" in written


def op_of_file(path: Path) -> str | None:
    ops = op_files()
    return next((folder.name for folder in path.resolve().parents if folder.name in ops), None)


def _target(target: str) -> list[Selection]:
    ops, suites = op_files(), suite_files()
    if target.rstrip("/") in ops:
        return [_whole_op(target.rstrip("/"))]
    if path := suite_path(target):
        return _suite(path)
    if not is_path(target):
        raise unknown("op or suite", target, [*ops, *suites])
    impl = _impl_at(Path(target).expanduser())
    op = op_of_file(impl.path)
    if op is None:
        raise UserError(
            f"{target}: cannot tell which op this implements. Run `kbench run OP --impl FILE`, "
            f"or keep the file in a folder named for its op ({', '.join(ops)})."
        )
    return [Selection(load_op(op), [impl], [])]


def _whole_op(name: str) -> Selection:
    op = load_op(name)
    files = sorted(impl_files(name).items(), key=lambda item: item[0] != op.baseline)
    return Selection(op, [load_impl(*item) for item in files], [], whole=True)


def _impl_at(path: Path) -> Impl:
    if not is_file(path):
        raise UserError(f"{shown(path)}: no such file")
    return load_impl(encodable(path.stem), path.parent.resolve() / path.name)


def _suite(path: Path) -> list[Selection]:
    document = read_document(path)
    names = document.record([], SuiteFile).ops
    chosen = []
    for name in names:
        if name not in op_files():
            raise document.error(["ops", name], unknown("op", name, op_files()))
        entry, whole = document.record(["ops", name], _SuiteEntry), _whole_op(name)
        impls, picks = [], []
        try:
            for index, written in enumerate(entry.impls):
                where = ("impls", index)
                impls.append(find_impl(whole.op, written, path.parent))
            for index, case in enumerate(entry.cases):
                where = ("cases", index)
                if index == MAX_CASES:
                    raise UserError(f"more than the limit of {MAX_CASES:,} cases")
                picks.append(make_case(whole.op.params, case) if isinstance(case, dict) else _pick(whole.op, str(case)))
        except UserError as error:
            raise document.error(["ops", name, *where], error) from None
        chosen.append(Selection(whole.op, impls or whole.impls, picks, whole=not impls))
    return chosen if names else [_whole_op(name) for name in op_files()]


def _with_impls(chosen: list[Selection], impls: Sequence[str]) -> list[Selection]:
    ops = {selection.op.name: selection.op for selection in chosen}
    wanted: dict[str, list[Impl]] = {name: [] for name in ops}
    for written in impls:
        if len(ops) == 1:
            owners = list(ops)
        elif is_path(written):
            owners = [name for name in ops if name == op_of_file(_impl_at(Path(written)).path)]
            if not owners:
                raise UserError(f"{written}: cannot tell which of {', '.join(ops)} this implements. Name one op.")
        else:
            owners = [name for name in ops if written in impl_files(name)]
            if not owners:
                raise unknown("impl", written, (impl for name in ops for impl in impl_files(name)))
        for name in owners:
            wanted[name].append(find_impl(ops[name], written))
    return [
        replace(selection, impls=wanted[selection.op.name], whole=False)
        for selection in chosen
        if wanted[selection.op.name]
    ]


def with_cases(chosen: list[Selection], specs: Sequence[str]) -> list[Selection]:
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
                    own.append(_pick(selection.op, spec))
                except UserError as error:
                    raise UserError(f"--case '{spec}' for {selection.op.name}: {error}") from None
    return [replace(selection, picks=own) for selection, own in zip(chosen, picks, strict=True) if own]


def _pick(op: Op, spec: str) -> Pick:
    spec = spec.strip()
    if spec.lower() == "last":
        return -1
    if re.fullmatch(r"[0-9]{1,18}", spec):
        return int(spec)
    given = parse_assignments(spec)
    if "seed" not in op.params:
        # The board's case lines end in a seed. Here every call has its own, drawn from --seed.
        given.pop("seed", None)
    return make_case(op.params, given)


def named_apart(chosen: list[Selection]) -> list[Selection]:
    """old/kernel.py and new/kernel.py must not share a row."""
    paths: dict[str, set[Path]] = {}
    for selection in chosen:
        paths.setdefault(selection.op.name, set()).update(impl.path for impl in selection.impls)

    def name(op: str, path: Path) -> str:
        if impl_files(op).get(path.stem) == path:
            return path.stem
        tails = ("/".join(path.with_suffix("").parts[-depth:]) for depth in range(1, len(path.parts) + 1))
        others = [other.with_suffix("").as_posix() for other in paths[op] - {path}]
        return next((tail for tail in tails if not any(other.endswith(f"/{tail}") for other in others)), str(path))

    return [
        replace(each, impls=[replace(impl, name=encodable(name(each.op.name, impl.path))) for impl in each.impls])
        for each in chosen
    ]
