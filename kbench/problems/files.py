"""Where ops, suites and impls are found, and how their Python is parsed."""

import ast
import re
import warnings
from pathlib import Path

from kbench.errors import UserError
from kbench.system.paths import BUILTIN_ROOT, is_file, shown
from kbench.system.project import find_project
from kbench.text import encodable


def named_files(pattern: str, *, by_folder: bool = False, builtin: bool = True) -> dict[str, Path]:
    """Built-in files and the project's, by name. The user's file hides a built-in one of its name."""
    found = {}
    for root in (BUILTIN_ROOT, find_project().root) if builtin else (find_project().root,):
        for path in sorted(root.glob(pattern)):
            name = path.parent.name if by_folder else path.stem
            if not name.startswith(("_", ".")) and path.is_file():
                found[encodable(name)] = path
    return dict(sorted(found.items()))


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """Without helpers and hidden files."""
    try:
        found = [path for path in folder.iterdir() if path.suffix in suffixes and path.name[0] not in "_."]
    except OSError as error:
        raise UserError(f"{shown(folder)}: {error.strerror}") from None
    return sorted(filter(is_file, found), key=natural_order)


def natural_order(path: Path) -> tuple[list[str | int], str]:
    """k2.py comes before k10.py."""
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)


def parse_python(source: bytes) -> ast.Module:
    """Without warnings, which the worker that imports the file gives."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source)
