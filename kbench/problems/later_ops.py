"""The built-in ops that 0.1.0 did not have. A project may already use their names, so they give way to it."""

from pathlib import Path

from kbench.system.paths import BUILTIN_ROOT, is_builtin, is_file
from kbench.system.project import find_project

# An own op with one of these names inherits the built-in impls, as that release promised.
_FIRST_OPS = ("conv2d", "grayscale", "histogram", "matmul", "prefixsum", "sort", "vectoradd", "vectorsum")


def is_later_op(name: str) -> bool:
    return name not in _FIRST_OPS and "/" not in name and is_file(BUILTIN_ROOT / "suites" / name / "op.py")


def is_later_builtin(op_file: Path) -> bool:
    return is_builtin(op_file) and is_later_op(op_file.parent.name)


def is_taken_by_project(name: str) -> bool:
    """Whether the project has an op or a suite with the name of a later op."""
    if not is_later_op(name) or (root := find_project().root) == BUILTIN_ROOT:
        return False
    return is_file(root / "suites" / name / "op.py") or is_file(root / "suites" / f"{name}.toml")
