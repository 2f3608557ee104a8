"""The table of problem formats, and finding an op in any of them."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

from kbench.errors import UserError, unknown
from kbench.problems.gpumode.find import GPU_MODE
from kbench.problems.kernelbench.find import KERNELBENCH
from kbench.problems.later_ops import is_later_builtin
from kbench.problems.native.find import NATIVE, native_op, op_files
from kbench.problems.op import Op, OpSource
from kbench.problems.sol.find import SOL
from kbench.system.paths import is_folder, shown, typed_path
from kbench.system.project import use_pythonpath

if TYPE_CHECKING:
    from kbench.problems.interface import Problem

FORMATS = (NATIVE, GPU_MODE, KERNELBENCH, SOL)


def load_op(target: str) -> Op:
    path = typed_path(target)
    if op := named_op(target) or problem_at(path):
        return op
    if is_folder(path) and (inside := problems_in(path)):
        raise UserError(f"{shown(path)}: this is a folder of problems. Name one, such as {shown(inside[0])}.")
    raise unknown("op", target, op_files())


def named_op(name: str, folder: Path = Path()) -> Op | None:
    """An op goes before foreign problems at that path from `folder`, unless it is a later built-in one."""
    file, path = op_files().get(name), folder / name
    if file is None or (is_later_builtin(file) and is_folder(path) and (problem_at(path) or problems_in(path))):
        return None
    return native_op(name, file)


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
