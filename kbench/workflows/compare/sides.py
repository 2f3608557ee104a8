"""The two sides of a live comparison: files, impl names or git revisions."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kbench.errors import UserError, unknown
from kbench.problems.entry_points import entry_point, row_name
from kbench.problems.formats import load_op
from kbench.problems.hashes import impl_hash
from kbench.problems.impls import Impl, impl_files, load_impl
from kbench.problems.modules import module_at, place_of
from kbench.problems.native.find import op_files
from kbench.problems.op import Op
from kbench.problems.sources import impl_sources
from kbench.records.labels import RUN_NAMES, is_revision, names_an_impl
from kbench.records.lookup import find_run
from kbench.records.schema import REFERENCE_IMPLS, ImplPair
from kbench.selection.names import named_apart
from kbench.selection.picks import Selection, with_cases
from kbench.selection.select import Query
from kbench.selection.targets import find_impl, is_packed_impl, is_path, op_of_file, suite_functions
from kbench.system.git import changed_files
from kbench.system.paths import is_installed
from kbench.system.project import find_project, in_root
from kbench.system.revisions import copy_at, copy_holding, folder_at
from kbench.text import Notice, encodable

_DOCUMENTS = (".md", ".rst", ".png", ".svg", ".jpg", ".pdf")


def _is_located(written: str) -> bool:
    """Whether it says where the impl is, and not only what it is called."""
    return is_path(written) or bool(entry_point(written))


def _ops_with_impls(names: Sequence[str]) -> list[str]:
    return [op for op in op_files() if all(name in (*impl_files(op), *REFERENCE_IMPLS) for name in names)]


def select_pairs(sides: tuple[str, str], query: Query, notice: Notice) -> tuple[list[ImplPair], list[Selection]]:
    """The query's targets are ops."""
    for target in query.targets:
        load_op(target)
    named = [side for side in sides if names_an_impl(side)]
    if named and query.impls:
        raise UserError("--impl chooses among a revision's impls, and here A or B names the impl already")
    functions = [] if named or query.impls else suite_functions()
    if named:
        found = [_named_pair(op, sides, named) for op in query.targets or [_only_op(named)]]
    else:
        found = _revision_pairs(sides, query.targets, query.impls, functions, notice)
    written = query.impls or [impl.as_written() for _, impl in functions]
    pairs, selections = [], []
    for target, name, a, b in found:
        op = load_op(target)
        file = next((encodable(each) for each in written if _is_located(each) and row_name(each) == name), None)
        pairs.append(ImplPair(op.name, name, a.name if a else None, b.name if b else None, file))
        selections.append(Selection(op, [impl for impl in (a, b) if impl], []))
    if query.cases:
        selections = with_cases(selections, query.cases)
    ops = {each.op.name for each in selections}
    return [pair for pair in dict.fromkeys(pairs) if pair.op in ops], selections


_Found = tuple[str, str, Impl | None, Impl | None]


def _only_op(named: Sequence[str]) -> str:
    files = (point.file if (point := entry_point(side)) else side for side in named if _is_located(side))
    by_folder = {op_of_file(Path(file)) for file in files if file} - {None}
    if functions := {point.name for point in map(entry_point, named) if point}:
        by_folder |= {op.target for op, impl in suite_functions() if impl.name in functions}
    names = [side for side in named if not _is_located(side)]
    for name in names:
        if not _ops_with_impls([name]):
            raise unknown("impl", name, (impl for op in op_files() for impl in impl_files(op)))
    candidates = [op for op in (_ops_with_impls(names) if names or not by_folder else by_folder) if op]
    candidates = [op for op in candidates if not by_folder or op in by_folder]
    if len(candidates) != 1:
        raise UserError(f"cannot tell which op {' and '.join(dict.fromkeys(named))} implement. Name it with --op.")
    return candidates[0]


def _named_pair(op_name: str, sides: tuple[str, str], named: Sequence[str]) -> _Found:
    op = load_op(op_name)
    impls = named_apart([Selection(op, [find_impl(op, side) for side in named], [])])[0].impls
    if len(impls) == 2:
        return op_name, impls[1].name, *_told_apart(*impls)
    (impl,) = impls
    pair = [_at(side, impl) if is_revision(side) else impl for side in sides]
    if None in pair:
        raise UserError(f"{sides[pair.index(None)]} has no {named[0]}")
    return op_name, impl.name, pair[0], pair[1]


def _revision_pairs(
    sides: tuple[str, str],
    ops: Sequence[str],
    impls: Sequence[str],
    functions: Sequence[tuple[Op, Impl]],
    notice: Notice,
) -> list[_Found]:
    """Those in impls/ at either revision, and the suites' functions. Unless named, only those that may differ."""
    files = [written for written in impls if _is_located(written)]
    pairs = [_file_pair(op, sides, file) for file in files for op in ops or [_only_op([file])]]
    here = find_project().root
    roots = [_path_at(side, here) for side in sides]
    found = sorted({(path.parent.name, path.stem) for root in roots for path in root.glob("impls/*/[!_.]*.py")})
    wanted = ops or op_files()
    found = [(op, name) for op, name in found if op in wanted]
    for written in set(impls) - set(files) - {name for _, name in found}:
        raise unknown("impl in this repository", written, (name for _, name in found))
    for op, name in found:
        if not impls or name in impls:
            impl = Impl(encodable(name), here / "impls" / op / f"{name}.py", "", None)
            pairs.append((op, impl.name, *_both(sides, impl)))
    for each, impl in functions:
        if each.target in (ops or [each.target]) and not is_installed(impl.path, find_project().folder):
            pairs.append((each.target, impl.name, *_both(sides, impl)))
    if not pairs:
        raise UserError(
            f"no impls in {in_root('impls')}/ at {sides[0]} or {sides[1]}. "
            f"Name one: kbench compare {sides[0]} IMPL --op OP"
        )
    changed = [pair for pair in pairs if not (pair[2] and pair[3] and impl_hash(pair[2]) == impl_hash(pair[3]))]
    if impls or not changed or changed == pairs or _other_code_changed(sides, changed):
        return pairs
    left = ", ".join(f"{op}/{name}" for op, name, *_ in (pair for pair in pairs if pair not in changed))
    notice(f"Leaving out impls whose source is the same on both sides (add them with --impl): {left}")
    return changed


def _other_code_changed(sides: tuple[str, str], changed: Sequence[_Found]) -> bool:
    """An impl whose own source is the same may call any other file of the repository."""
    copies = [copy_at(side.removeprefix("git:"), Path.cwd()) for side in sides if is_revision(side)]
    explained = set()
    for impl in (impl for pair in changed for impl in pair[2:] if impl):
        copy = copy_holding(impl.path)
        explained |= {copy.top / file.relative_to(copy.root) if copy else file for file in impl_sources(impl)}
    files = changed_files(copies[0].top, [copy.commit for copy in copies]) if copies else []
    return any(file not in explained and file.suffix.lower() not in _DOCUMENTS for file in files)


def _file_pair(op: str, sides: tuple[str, str], file: str) -> _Found:
    impl = find_impl(load_op(op), file)
    return op, impl.name, *_both(sides, impl)


def _both(sides: tuple[str, str], impl: Impl) -> tuple[Impl | None, Impl | None]:
    return _told_apart(*(_at(side, impl) for side in sides))


def _told_apart(a: Impl | None, b: Impl | None) -> tuple[Impl | None, Impl | None]:
    if a and b and a.name == b.name:
        return replace(a, name=f"{a.name} (A)"), replace(b, name=f"{b.name} (B)")
    return a, b


def _at(side: str, impl: Impl) -> Impl | None:
    name, path = impl.name, impl.path
    if is_revision(side):
        if impl.module and is_installed(path, find_project().folder):
            raise UserError(
                f"{side}: {impl.module} is found at {path}, which is an installed copy and has no revisions. Install "
                "it with `pip install -e`, or list its folder under `pythonpath` in [tool.kbench]."
            )
        name, path = f"{name}@{encodable(side.removeprefix('git:'))}", _path_at(side, path)
        # A module may since have become a package.
        path = (module_at(place_of(path)) if impl.module else None) or path
    found = load_impl(name, path, impl.entry, impl.module) if path.is_file() else None
    return found if found and not (is_revision(side) and _lacks_function(found)) else None


def _lacks_function(impl: Impl) -> bool:
    """A function that was added since a revision is new, as a file is, and has not failed there."""
    if not impl.entry or impl.path.suffix != ".py":
        return False
    word = re.compile(rf"\b{impl.entry.partition('.')[0]}\b|import \*|\b__getattr__\b".encode())
    return not any(map(word.search, impl_sources(impl).values()))


def _path_at(side: str, path: Path) -> Path:
    """The path need not exist in the working tree."""
    if not is_revision(side):
        return path
    folder = next((each for each in (Path.cwd(), find_project().folder) if path.is_relative_to(each)), path.parent)
    return folder_at(side.removeprefix("git:"), folder) / path.relative_to(folder)


def is_live(a: str, b: str | None, out: Path) -> bool:
    """Whether the two names are impls or revisions to measure, and not stored runs."""

    def is_run(name: str) -> bool:
        try:
            return name in RUN_NAMES or name.endswith((".json", ".csv")) or bool(find_run(name, out))
        except UserError:
            return False

    names = [name for name in (a, b) if name is not None]
    live = [name for name in names if is_revision(name) or name.endswith(".py") or is_packed_impl(name)]
    live += [name for name in names if entry_point(name) and not is_run(name)]
    if not live and not any(_ops_with_impls([name]) for name in names):
        return False
    runs = [name for name in names if name not in live and is_run(name)]
    if runs == names:
        return False
    if mixed := [name for name in runs if not _ops_with_impls([name])]:
        raise UserError(f"{mixed[0]} is a stored run and the other side is an impl. Give two runs, or two impls.")
    return True
