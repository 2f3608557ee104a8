"""Where ops, suites and impls are found, and how their Python is parsed."""

import ast
import warnings
from pathlib import Path

from kbench.system.paths import BUILTIN_ROOT
from kbench.system.project import find_project
from kbench.text import encodable


def named_files(pattern: str, *, by_folder: bool = False) -> dict[str, Path]:
    """Built-in files and the project's, by name. The user's file hides a built-in one of its name."""
    found = {}
    for root in (BUILTIN_ROOT, find_project().root):
        for path in sorted(root.glob(pattern)):
            name = path.parent.name if by_folder else path.stem
            if not name.startswith(("_", ".")) and path.is_file():
                found[encodable(name)] = path
    return dict(sorted(found.items()))


def parse_python(source: bytes) -> ast.Module:
    """Without warnings, which the worker that imports the file gives."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source)
