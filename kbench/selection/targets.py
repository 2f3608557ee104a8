"""What a command's target names: an op, a suite, an impl file, or problems in another's format."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import Struct

from kbench.errors import UserError, unknown
from kbench.problems.cases import MAX_CASES
from kbench.problems.files import shown, typed_path
from kbench.problems.gpumode.find import TASK, board_problems_in
from kbench.problems.impls import Impl, board_named, load_impl
from kbench.problems.kernelbench.find import is_solution, load_model_problem, problems_in
from kbench.problems.native.find import load_op, op_files, problem_at
from kbench.problems.op import Op
from kbench.problems.toml import read_document
from kbench.records.store import is_file, is_folder
from kbench.selection.picks import Selection, parse_pick
from kbench.selection.suites import SuiteFile, suite_files, suite_path
from kbench.text import encodable


class _SuiteEntry(Struct):
    impls: list[str] = []
    cases: list[int | str | dict[str, Any]] = []


def targeted(target: str) -> list[Selection]:
    ops, suites = op_files(), suite_files()
    if target.rstrip("/") in ops:
        return [_whole_op(load_op(target.rstrip("/")))]
    if path := suite_path(target):
        return _suite(path)
    path = typed_path(target)
    # A solution often carries a copy of its problem, and would then be passed without being run.
    if path.suffix == ".py" and is_file(path) and is_solution(path):
        raise UserError(f"{target}: a KernelBench solution needs its problem. Run `kbench run PROBLEM --impl FILE`.")
    if target and (problem := problem_at(path)):
        return [_whole_op(problem)]
    if target and is_folder(path):
        return _folder(path)
    if not is_path(target):
        raise unknown("op or suite", target, [*ops, *suites])
    impl = impl_at(path)
    op = op_of_file(impl.path)
    if op is None:
        board = f" The board that it names, {name}, is no op here." if (name := board_named(impl.path)) else ""
        raise UserError(
            f"{target}: cannot tell which op this implements.{board} Run `kbench run OP --impl FILE`, "
            f"or keep the file in a folder named for its op ({', '.join(ops)})."
        )
    return [Selection(load_op(op), [impl], [])]


def find_impl(op: Op, written: str, folder: Path = Path()) -> Impl:
    """An impl by name, or by a path that is relative to `folder`."""
    if is_path(written):
        path = folder / typed_path(written)
        in_problem = op.sources[0].parent / written
        return impl_at(in_problem if op.kind == "gpumode" and not is_file(path) and is_file(in_problem) else path)
    files = op.impls()
    if written not in files:
        raise unknown(f"{op.name} impl", written, files)
    return load_impl(written, files[written])


def impl_at(path: Path) -> Impl:
    if not is_file(path):
        raise UserError(f"{shown(path)}: no such file")
    return load_impl(encodable(path.stem), path.parent.resolve() / path.name)


def is_path(written: str) -> bool:
    return written.endswith(".py") or "/" in written


def op_of_file(path: Path) -> str | None:
    """As a target. A file in impls/OP/ is that op's, whatever its text says."""
    ops, folders = op_files(), path.resolve().parents
    by_folder = next((folder.name for folder in folders if folder.name in ops), None)
    if len(folders) > 1 and (folders[1].name, folders[0].name) == ("impls", by_folder):
        return by_folder
    # The line is often a little off: vectorsum_py for vectorsum_v2.
    board = (is_file(path) and board_named(path)) or ""
    by_board = next((name for name in (board, re.sub(r"([_-](v2|py|dev))+$", "", board)) if name in ops), None)
    return by_board or (shown(folders[0]) if is_file(folders[0] / TASK) else by_folder)


def with_model(op: Op, impls: list[Impl]) -> list[Impl]:
    """A KernelBench solution's figure is its speed-up over Model."""
    if op.kind != "kernelbench" or not impls or any(impl.path == op.path for impl in impls):
        return impls
    return [load_impl(op.baseline, op.path), *impls]


def _folder(path: Path) -> list[Selection]:
    if path.resolve().name in op_files() and path.resolve().parent.name in ("suites", "impls"):
        return [_whole_op(load_op(path.resolve().name))]
    if problems := problems_in(path):
        return [replace(_whole_op(load_model_problem(each)), in_set=True) for each in problems]
    inner = board_problems_in(path)
    hint = f" Name one problem, such as {shown(inner[0])}." if inner else ""
    raise UserError(f"{shown(path)}: this folder has neither a {TASK} nor KernelBench problems.{hint}")


def _whole_op(op: Op) -> Selection:
    files = sorted(op.impls().items(), key=lambda item: item[0] != op.baseline)
    return Selection(op, [load_impl(*item) for item in files], [], whole=op.kind == "own")


def _suite(path: Path) -> list[Selection]:
    document = read_document(path)
    names = document.record([], SuiteFile).ops
    chosen = []
    for name in names:
        op = load_op(name) if name in op_files() else problem_at(path.parent / name)
        if op is None:
            raise document.error(["ops", name], unknown("op", name, op_files()))
        entry, whole = document.record(["ops", name], _SuiteEntry), _whole_op(op)
        impls, picks = [], []
        try:
            for index, written in enumerate(entry.impls):
                where = ("impls", index)
                impls.append(find_impl(op, written, path.parent))
            for index, case in enumerate(entry.cases):
                where = ("cases", index)
                if index == MAX_CASES:
                    raise UserError(f"more than the limit of {MAX_CASES:,} cases")
                picks.append(op.case(case) if isinstance(case, dict) else parse_pick(op, str(case)))
        except UserError as error:
            raise document.error(["ops", name, *where], error) from None
        chosen.append(Selection(op, with_model(op, impls) or whole.impls, picks, whole=whole.whole and not impls))
    return chosen if names else [_whole_op(load_op(name)) for name in op_files()]
