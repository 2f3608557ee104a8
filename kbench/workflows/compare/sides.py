"""The two sides of a live comparison: files, impl names or git revisions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kbench.errors import UserError, unknown
from kbench.problems.hashes import impl_hash
from kbench.problems.impls import Impl, impl_files, load_impl
from kbench.problems.native.find import load_op, op_files
from kbench.records.schema import Duel, is_revision, names_an_impl
from kbench.selection.picks import Selection, with_cases
from kbench.selection.select import named_apart
from kbench.selection.targets import find_impl, is_path, op_of_file
from kbench.system.git import folder_at
from kbench.text import encodable


@dataclass(frozen=True)
class Contest:
    duel: Duel
    selection: Selection


def ops_with_impls(names: Sequence[str]) -> list[str]:
    return [op for op in op_files() if all(name in impl_files(op) for name in names)]


def contests(
    sides: tuple[str, str],
    ops: Sequence[str],
    impls: Sequence[str],
    specs: Sequence[str],
    notice: Callable[[str], None],
) -> list[Contest]:
    for op in ops:
        load_op(op)
    named = [side for side in sides if names_an_impl(side)]
    if named and impls:
        raise UserError("--impl chooses among a revision's impls, and here A or B names the impl already")
    if named:
        pairs = [_named_pair(op, sides, named) for op in ops or [_only_op(named)]]
    else:
        pairs = _revision_pairs(sides, ops, impls, notice)
    found = []
    for op, name, a, b in pairs:
        selection = Selection(load_op(op), [impl for impl in (a, b) if impl], [])
        op = selection.op.name
        file = next((encodable(each) for each in impls if is_path(each) and Path(each).stem == name), None)
        found.append(Contest(Duel(op, name, a.name if a else None, b.name if b else None, file), selection))
    if not specs:
        return found
    picks = {each.op.name: each.picks for each in with_cases([each.selection for each in found], specs)}
    return [
        replace(each, selection=replace(each.selection, picks=picks[each.duel.op]))
        for each in found
        if each.duel.op in picks
    ]


_Pair = tuple[str, str, Impl | None, Impl | None]


def _only_op(named: Sequence[str]) -> str:
    by_folder = {op_of_file(Path(side)) for side in named if is_path(side)} - {None}
    names = [side for side in named if not is_path(side)]
    for name in names:
        if not ops_with_impls([name]):
            raise unknown("impl", name, (impl for op in op_files() for impl in impl_files(op)))
    candidates = [op for op in (ops_with_impls(names) if names or not by_folder else by_folder) if op]
    candidates = [op for op in candidates if not by_folder or op in by_folder]
    if len(candidates) != 1:
        raise UserError(f"cannot tell which op {' and '.join(dict.fromkeys(named))} implement. Name it with --op.")
    return candidates[0]


def _named_pair(op_name: str, sides: tuple[str, str], named: Sequence[str]) -> _Pair:
    op = load_op(op_name)
    impls = named_apart([Selection(op, [find_impl(op, side) for side in named], [])])[0].impls
    if len(impls) == 2:
        return op_name, impls[1].name, *_told_apart(*impls)
    (impl,) = impls
    pair = [_at(side, impl.name, impl.path) if is_revision(side) else impl for side in sides]
    if None in pair:
        raise UserError(f"{sides[pair.index(None)]} has no {named[0]}")
    return op_name, impl.name, pair[0], pair[1]


def _revision_pairs(
    sides: tuple[str, str], ops: Sequence[str], impls: Sequence[str], notice: Callable[[str], None]
) -> list[_Pair]:
    """The impls under ./impls at either revision. Unless some are named, only those whose source differs."""
    files = [written for written in impls if is_path(written)]
    pairs = [_file_pair(op, sides, file) for file in files for op in ops or [_only_op([file])]]
    roots = [folder_at(side.removeprefix("git:"), Path.cwd()) if is_revision(side) else Path.cwd() for side in sides]
    found = sorted({(path.parent.name, path.stem) for root in roots for path in root.glob("impls/*/[!_.]*.py")})
    wanted = ops or op_files()
    found = [(op, name) for op, name in found if op in wanted]
    for written in set(impls) - set(files) - {name for _, name in found}:
        raise unknown("impl in this repository", written, (name for _, name in found))
    for op, name in found:
        if not impls or name in impls:
            pairs.append(
                (op, encodable(name), *_both(sides, encodable(name), Path.cwd() / "impls" / op / f"{name}.py"))
            )
    if not pairs:
        raise UserError(f"no impls in ./impls at {sides[0]} or {sides[1]}. Name a file: kbench compare {sides[0]} FILE")
    changed = [
        pair for pair in pairs if not (pair[2] and pair[3] and impl_hash(pair[2].path) == impl_hash(pair[3].path))
    ]
    if impls or not changed or changed == pairs:
        return pairs
    left = ", ".join(f"{op}/{name}" for op, name, *_ in (pair for pair in pairs if pair not in changed))
    notice(f"Leaving out impls whose source is the same on both sides (add them with --impl): {left}")
    return changed


def _file_pair(op: str, sides: tuple[str, str], file: str) -> _Pair:
    impl = find_impl(load_op(op), file)
    return op, impl.name, *_both(sides, impl.name, impl.path)


def _both(sides: tuple[str, str], name: str, path: Path) -> tuple[Impl | None, Impl | None]:
    return _told_apart(*(_at(side, name, path) for side in sides))


def _told_apart(a: Impl | None, b: Impl | None) -> tuple[Impl | None, Impl | None]:
    if a and b and a.name == b.name:
        return replace(a, name=f"{a.name} (A)"), replace(b, name=f"{b.name} (B)")
    return a, b


def _at(side: str, name: str, path: Path) -> Impl | None:
    if is_revision(side):
        revision, folder = side.removeprefix("git:"), Path.cwd() if path.is_relative_to(Path.cwd()) else path.parent
        name, path = f"{name}@{encodable(revision)}", folder_at(revision, folder) / path.relative_to(folder)
    return load_impl(name, path) if path.is_file() else None
