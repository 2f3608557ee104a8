"""The table of problem formats, and finding an op in any of them."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

from kbench.errors import UserError, unknown
from kbench.problems.gpumode.find import GPU_MODE
from kbench.problems.kernelbench.find import KERNELBENCH
from kbench.problems.later_ops import is_later_op
from kbench.problems.native.find import NATIVE, native_op, op_files
from kbench.problems.op import Op, OpSource
from kbench.problems.sol.find import SOL
from kbench.system.paths import is_builtin, is_folder, shown, typed_path
from kbench.system.project import use_pythonpath

if TYPE_CHECKING:
    from kbench.problems.interface import Problem

FORMATS = (NATIVE, GPU_MODE, KERNELBENCH, SOL)


def load_op(target: str) -> Op:
    files = op_files()
    if names_an_op(target):
        return native_op(target, files[target])
    path = typed_path(target)
    if problem := problem_at(path):
        return problem
    if is_folder(path) and (inside := problems_in(path)):
        raise UserError(f"{shown(path)}: this is a folder of problems. Name one, such as {shown(inside[0])}.")
    raise unknown("op", target, files)


def names_an_op(name: str, folder: Path = Path()) -> bool:
    """An op goes before foreign problems at that path from `folder`, unless it is a later built-in one."""
    if (file := op_files().get(name)) is None:
        return False
    path = folder / name
    return not (is_builtin(file) and is_later_op(name) and is_folder(path) and (problem_at(path) or problems_in(path)))


def problem_at(path: Path) -> Op | None:
    """The foreign problem that this path names, if it names one."""
    return next(filter(None, (each.problem_at(path) for each in FORMATS)), None)


def problems_in(folder: Path) -> list[Path]:
    return next(filter(None, (each.problems_in(folder) for each in FORMATS)), [])


def problem_of(impl: Path) -> Path | None:
    return next(filter(None, (each.problem_of(impl) for each in FORMATS)), None)


def packed_sources(impl: Path) -> dict[Path, bytes] | None:
    """None unless the file is an impl that holds its sources within it."""
    return next((found for each in FORMATS if (found := each.packed_sources(impl)) is not None), None)


def load_problem(source: OpSource) -> "Problem":
    """In a worker."""
    use_pythonpath()
    problem: Problem = importlib.import_module(source.loader).load(source)
    return problem
