"""What a command's target names: an op, a suite, an impl file, or foreign problems."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import Struct

from kbench.errors import UserError, unknown
from kbench.problems.cases import MAX_CASES
from kbench.problems.entry_points import entry_point, impl_from
from kbench.problems.formats import FORMATS, load_op, named_op, packed_sources, problem_at, problem_of, problems_in
from kbench.problems.impls import Impl, impl_at, leaderboard_named, load_candidate, load_impl, reference_impls
from kbench.problems.later_ops import is_later_builtin
from kbench.problems.native.find import native_op, op_files
from kbench.problems.op import Op
from kbench.records.schema import MODES
from kbench.selection.choices import chosen
from kbench.selection.picks import Selection, parse_pick
from kbench.selection.suites import SuiteFile, suite_files, suite_path
from kbench.system.paths import is_file, is_folder, shown, typed_path
from kbench.system.project import find_project
from kbench.system.reading import read_bytes
from kbench.system.toml import Document, read_document
from kbench.text import encodable
from kbench.timing.methods import METHODS


class _SuiteEntry(Struct):
    impls: list[str] = []
    cases: list[int | str | dict[str, Any]] = []
    method: str | list[str] | None = None
    mode: str | list[str] | None = None


def selections_for(target: str) -> list[Selection]:
    if named := named_op(target.rstrip("/")):
        return [_whole_op(named)]
    if path := suite_path(target):
        return _suite(path)
    path = typed_path(target)
    for each in FORMATS:
        each.check_target(path)
    if target and (problem := problem_at(path)):
        return [_whole_op(problem)]
    if target and is_folder(path):
        return _folder(path)
    if entry_point(target):
        raise UserError(f"{target}: name the op that this implements: kbench run OP --impl {target}")
    ops = op_files()
    if not is_path(target):
        raise unknown("op or suite", target, [*ops, *suite_files()])
    impl = impl_at(path)
    op = op_of_file(path)
    if op is None:
        hint = (
            f" The leaderboard that it names, {name}, is no op here." if (name := leaderboard_named(impl.path)) else ""
        )
        raise UserError(
            f"{target}: cannot tell which op this implements.{hint} Run `kbench run OP --impl FILE`, "
            f"or keep the file in a folder named for its op ({', '.join(ops)})."
        )
    problem = load_op(op)
    return [Selection(problem, with_baseline(problem, [impl]), [])]


def find_impls(op: Op, written: str, folder: Path = Path()) -> list[Impl]:
    """One impl, or all those in a folder."""
    if not (path := folder_of_impls([op], written, folder)):
        return [find_impl(op, written, folder)]
    files = [file for file in op.format.impls_in(op, path.resolve()) if file not in op.files]
    if not files:
        raise UserError(
            f"{shown(path)}: this folder holds no impl of {op.name}. Files whose names start with _ are helpers."
        )
    return [load_candidate(encodable(file.stem), file) for file in files]


def folder_of_impls(ops: Collection[Op], written: str, folder: Path = Path()) -> Path | None:
    """An impl's name goes before a folder of that name."""
    path = folder / typed_path(written)
    if not (written and is_folder(path)) or entry_point(written):
        return None
    return None if any(written in op.named_impls() for op in ops) else path


def find_impl(op: Op, written: str, folder: Path = Path()) -> Impl:
    """An impl by its name or its module, or by a path that is relative to `folder`."""
    if (point := entry_point(written)) and written not in op.named_impls():
        return impl_from(point, folder)
    if is_path(written) or (written.endswith(op.format.impl_suffixes) and written not in op.named_impls()):
        path = folder / typed_path(written)
        if is_folder(path):
            raise UserError(f"{shown(path)}: this is a folder. Name one impl.")
        in_problem = op.impl_folder and op.impl_folder / written
        return impl_at(in_problem if in_problem and not is_file(path) and is_file(in_problem) else path)
    files = op.named_impls()
    if written not in files:
        if ":" in written or "." in written:
            raise UserError(
                f"unknown {op.name} impl '{written}'. Name a function as package.module:NAME or FILE.py:NAME."
            )
        raise unknown(f"{op.name} impl", written, files)
    return load_impl(written, files[written])


def suite_functions() -> list[tuple[Op, Impl]]:
    """The impls that the project's suites name as FILE.py:NAME or package.module:NAME. They lie in no impls/ folder."""
    # A suite that has none is not opened, and so may be broken.
    suites = (path for path in suite_files().values() if re.search(rb"\w::?[\w.]+[\"']", read_bytes(path)))
    selections = [each for path in suites for each in _suite(path)]
    return list(
        {(each.op.target, one): (each.op, one) for each in selections for one in each.impls if one.entry}.values()
    )


def is_path(written: str) -> bool:
    return written.endswith(".py") or "/" in written or is_packed_impl(written)


def is_packed_impl(written: str) -> bool:
    return packed_sources(typed_path(written)) is not None


def op_of_file(path: Path) -> str | None:
    """As a target. A file in impls/OP/ is that op's, whatever its text says."""
    if linked := _op_with_folder(path.parent, ["impls"]):
        return linked
    if problem := problem_of(path):
        return shown(problem)
    ops, folders = op_files(), path.resolve().parents
    by_folder = next((folder.name for folder in folders if folder.name in ops), None)
    if len(folders) > 1 and (folders[1].name, folders[0].name) == ("impls", by_folder):
        return by_folder
    # The #!POPCORN line is often a little off: vectorsum_py for vectorsum_v2.
    named = (is_file(path) and leaderboard_named(path)) or ""
    by_leaderboard = next((name for name in (named, re.sub(r"([_-](v2|py|dev))+$", "", named)) if name in ops), None)
    if by_leaderboard and not is_later_builtin(ops[by_leaderboard]):
        return by_leaderboard
    return shown(folders[0]) if problem_at(folders[0]) else by_leaderboard or by_folder


def op_of_folder(folder: Path) -> str | None:
    """That of a file in it which names no op itself."""
    return op_of_file(folder / "__init__.py")


def with_baseline(op: Op, impls: list[Impl]) -> list[Impl]:
    """In a problem set, a solution's figure is its speed-up over the baseline."""
    if not op.format.runs_in_sets or not impls or any(impl.path == op.path and not impl.entry for impl in impls):
        return impls
    return [load_impl(op.baseline, op.path), *impls]


def with_solutions(chosen: list[Selection], folders: Sequence[str]) -> list[Selection]:
    kind = next(each.op.format for each in chosen if each.in_set)
    assert kind.solutions_in
    if not all(each.in_set and each.op.format is kind for each in chosen):
        raise UserError(f"a folder of {kind.title} problems cannot go with other targets when --impl is given")
    named = {name: file for name, file in reference_impls().items() if name in folders and not is_folder(Path(name))}
    found: dict[Path, dict[str, Path]] = {each.op.path: dict(named) for each in chosen}
    paths = [typed_path(folder).resolve() for folder in folders if folder not in named]
    for path in paths:
        if not is_folder(path):
            raise UserError(f"--impl {shown(path)}: a folder of problems takes a folder of solutions")
        if any(other.name == path.name and other != path for other in paths):
            raise UserError(f"--impl {shown(path)}: another folder of solutions has that name too. Rename one.")
        for problem, solutions in kind.solutions_in(path, list(found)).items():
            found[problem] |= solutions
    return [
        replace(each, impls=with_baseline(each.op, [load_candidate(*item) for item in found[each.op.path].items()]))
        for each in chosen
    ]


def _op_with_folder(folder: Path, parents: Sequence[str]) -> str | None:
    """The op whose folder in one of `parents` this is, be it through a link."""
    ops, real, root = op_files(), folder.resolve(), find_project().root
    for each in (folder.absolute(), real):
        if each.name in ops and each.parent.name in parents:
            return each.name
    return next((op for op in ops for parent in parents if (root / parent / op).resolve() == real), None)


def _folder(path: Path) -> list[Selection]:
    if op := _op_with_folder(path, ["suites", "impls"]):
        return [_whole_op(load_op(op))]
    for each in (each for each in FORMATS if each.runs_in_sets):
        if problems := list(filter(None, map(each.problem_at, each.problems_in(path)))):
            chosen = [replace(_whole_op(problem), in_set=True) for problem in problems]
            # Solutions that come with the problems are scored as a folder of them is.
            own = [impl.path for one in chosen for impl in one.impls if impl.path != one.op.path]
            return with_solutions(chosen, [os.path.commonpath([path.resolve(), *own])]) if own else chosen
    if inside := problems_in(path):
        raise UserError(
            f"{shown(path)}: these problems are run one by one. Name one problem, such as {shown(inside[0])}."
        )
    titles = ", ".join(each.title for each in FORMATS if each.foreign)
    raise UserError(f"{shown(path)}: this folder holds no {titles} problem.")


def _whole_op(op: Op) -> Selection:
    files = sorted(op.impls().items(), key=lambda item: item[0] != op.baseline)
    load = load_candidate if op.format.runs_in_sets else load_impl
    return Selection(op, [load(*item) for item in files], [], whole=not op.format.foreign)


def _suite(path: Path) -> list[Selection]:
    document = read_document(path)
    suite = document.record([], SuiteFile)
    selections, usual = [], _methods_and_modes(document, [], suite)
    for name in suite.ops:
        op = named_op(name, path.parent) or problem_at(path.parent / name)
        if op is None:
            raise document.error(["ops", name], unknown("op", name, op_files()))
        entry, whole = document.record(["ops", name], _SuiteEntry), _whole_op(op)
        impls: list[Impl] = []
        picks = []
        try:
            for index, written in enumerate(entry.impls):
                where = ("impls", index)
                impls += find_impls(op, written, path.parent)
            for index, case in enumerate(entry.cases):
                where = ("cases", index)
                if index == MAX_CASES:
                    raise UserError(f"more than the limit of {MAX_CASES:,} cases")
                picks.append(op.case(case) if isinstance(case, dict) else parse_pick(op, str(case)))
        except UserError as error:
            raise document.error(["ops", name, *where], error) from None
        selection = Selection(op, with_baseline(op, impls) or whole.impls, picks, whole=whole.whole and not impls)
        selections.append(replace(selection, **usual | _methods_and_modes(document, ["ops", name], entry)))
    return selections or [replace(_whole_op(native_op(*item)), **usual) for item in op_files().items()]


def _methods_and_modes(document: Document, keys: list[str], table: SuiteFile | _SuiteEntry) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, written, known in (("method", table.method, METHODS), ("mode", table.mode, MODES)):
        try:
            found |= {} if written is None else {f"{key}s": chosen(key, written, known)}
        except UserError as error:
            raise document.error([*keys, key], error) from None
    return found
