"""The `[tool.kbench]` table of the nearest pyproject.toml that has one."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from kbench.errors import UserError
from kbench.system.paths import is_file, is_folder, typed_path
from kbench.system.reading import read_bytes
from kbench.system.toml import Document, read_document
from kbench.text import encodable

_KEYS = ("tool", "kbench")
_MENTION = re.compile(rb"""^[\s\[\xc2\xa0"']*tool["'\s]*\.["'\s]*kbench\b""", re.MULTILINE)


class _Table(Struct):
    root: str = "."
    pythonpath: str | list[str] = []


@dataclass(frozen=True)
class Project:
    # That of pyproject.toml. Without the table, both are the current folder.
    folder: Path
    # Where suites/, impls/ and results/ are.
    root: Path
    pythonpath: tuple[Path, ...] = ()


def find_project() -> Project:
    here = Path.cwd()
    files = filter(is_file, (folder / "pyproject.toml" for folder in (here, *here.parents)))
    document = next(filter(None, map(_with_table, files)), None)
    return _project(document) if document else Project(here, here)


def in_root(*parts: str) -> Path:
    """Relative to the current folder, as a user would type it."""
    return Path(os.path.relpath(find_project().root.joinpath(*parts)))


def from_root(path: Path) -> str:
    """A file as a run stores it, which must mean the same from every folder of the project."""
    project = find_project()
    inside = path.is_relative_to(project.folder) or path.is_relative_to(project.root)
    return encodable(os.path.relpath(path, project.root) if inside else str(path))


def use_pythonpath() -> None:
    """In a worker. It goes first, so that the sources win over an installed copy of the same package."""
    folders = list(map(str, find_project().pythonpath))
    sys.path[:] = [*folders, *(each for each in sys.path if each not in folders)]


def _with_table(file: Path) -> Document | None:
    """A file that is broken is no concern of kbench's, unless it has the table."""
    text = b""
    try:
        document = read_document(file) if b"kbench" in (text := read_bytes(file)) else None
    except UserError:
        if _MENTION.search(text):
            raise
        return None
    tools = document and document.data.get("tool")
    return document if isinstance(tools, dict) and "kbench" in tools else None


def _project(document: Document) -> Project:
    table, folder = document.record(_KEYS, _Table), document.path.parent

    def located(key: str, written: str) -> Path:
        if "\0" in written or "\\" in written:
            raise document.error([*_KEYS, key], f"{key}: {written!r} is no path. Separate folders with /")
        path = Path(os.path.realpath(folder / typed_path(written)))
        if not is_folder(path):
            raise document.error([*_KEYS, key], f"{key}: there is no folder '{written}' beside this file")
        return path

    listed = [table.pythonpath] if isinstance(table.pythonpath, str) else table.pythonpath
    return Project(folder, located("root", table.root), tuple(located("pythonpath", each) for each in listed))
