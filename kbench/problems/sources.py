"""The files that make up an impl or an op, found from their text alone."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kbench.errors import UserError
from kbench.problems.impls import Impl
from kbench.problems.modules import import_folder, module_of
from kbench.system.paths import is_builtin, is_installed
from kbench.system.project import find_project
from kbench.system.reading import read_bytes
from kbench.system.revisions import copy_holding

_NATIVE = (".cu", ".cuh", ".c", ".cc", ".cpp", ".h", ".hpp", ".ptx")
# impls/<op>/torch.py is a baseline, not what `import torch` finds.
_INSTALLED = {"torch", "triton", "cuda", "kbench"}
# A folder that gives more is a library, as a copy of CUTLASS is. Reading it at each save would slow a watch.
_MOST_FROM_A_FOLDER = 100
# The same for the files of installed packages, and for the C++ files of the project's own.
_MOST_FROM_PACKAGES = 200
_IMPORT = re.compile(
    r"(?:^|[;:])[ \t]*(?:from [\w. ]+ import *\([^)]*\)|(?:from|import) (?:\\\n|[^\n])*)"
    r"|\b(?:import_module|__import__)\([^)]*",
    re.MULTILINE,
)
_PIECE_OF_PATH = re.compile(r"""(?<=["'</])[\w.+-]+(?=["'/])""")


@dataclass
class _Candidates:
    """What lies in the folders that have been named so far."""

    files: list[Path] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)
    entered: set[str] = field(default_factory=set)


def sources(path: Path, packages: Sequence[Path] = ()) -> dict[Path, bytes]:
    """The file, and the helpers and native sources that it names, directly or through others.

    They are looked for in or under its folder, and in or under those of `packages`.
    """
    libraries: set[str] = set()
    while isinstance(found := _followed(path, packages, libraries), str):
        libraries.add(found)
    return found


def _followed(path: Path, packages: Sequence[Path], libraries: set[str]) -> dict[Path, bytes] | str:
    """Or the name of a folder beside the file that turns out to be a library."""
    # Python runs these before the file, whether it names them or not.
    around = [folder for folder in path.parents if any(map(folder.is_relative_to, packages))]
    unread = [*filter(os.path.isfile, (folder / "__init__.py" for folder in around)), path]
    found, candidates = {each: read_bytes(each) for each in reversed(unread)}, _Candidates()
    _enter(path.parent, candidates)
    candidates.folders = [folder for folder in candidates.folders if folder.name not in libraries]
    for folder in (*around, *packages):
        _enter(folder, candidates)
    given: Counter[str] = Counter()
    limited = 0
    while unread:
        for other in _named(found[unread.pop()].decode(errors="replace"), path.stem, candidates):
            if other in found:
                continue
            in_package = any(map(other.is_relative_to, packages))
            counts = in_package and (other.suffix != ".py" or "-packages/" in str(other))
            if counts and (limited := limited + 1) > _MOST_FROM_PACKAGES:
                continue
            try:
                found[other] = read_bytes(other)
            except UserError:
                if other.parent == path.parent:
                    raise
                continue
            unread.append(other)
            if not in_package:
                given[top := other.relative_to(path.parent).parts[0]] += 1
                if given[top] > _MOST_FROM_A_FOLDER:
                    return top
    return found


def impl_sources(impl: Impl) -> dict[Path, bytes]:
    packages = packages_of(impl)
    # Beside such a module lie all of torch, or all that is installed. It may also be a built extension.
    if impl.module and (impl.path.suffix != ".py" or not any(map(impl.path.is_relative_to, packages))):
        return {impl.path: impl.path.read_bytes()}
    return sources(impl.path, packages)


def packages_of(impl: Impl) -> list[Path]:
    """The folders in which the library that an impl is part of, or that it calls, has its sources."""
    folders = [] if is_builtin(impl.path) else list(find_project().pythonpath)
    if copy := copy_holding(impl.path):
        folders = [each for folder in folders for each in copy.counterparts(str(folder)) or [folder]]
    if not (module := impl.entry and (impl.module or module_of(impl.path))):
        return folders
    top, folder = module.partition(".")[0], import_folder(impl.path, module)
    if is_installed(folder, find_project().folder):
        return [] if top in _INSTALLED else [folder / top]
    return list(dict.fromkeys([folder, *folders]))


def _named(text: str, stem: str, candidates: _Candidates) -> list[Path]:
    """By single words, since paths are often put together. A file too many does less harm than one too few."""
    imported = set(re.findall(r"\w+", " ".join(_IMPORT.findall(re.sub(r"#.*", "", text))))) - _INSTALLED
    pieces = imported | set(_PIECE_OF_PATH.findall(text))
    # The list grows as it is walked.
    for folder in candidates.folders:
        if folder.name in pieces:
            _enter(folder, candidates)
    mentions = "\n".join(line for line in text.split("\n") if any(suffix in line for suffix in _NATIVE))

    def is_named(file: Path) -> bool:
        if file.suffix != ".py":
            return file.stem == stem or file.name in mentions
        return (file.parent.name if file.stem == "__init__" else file.stem) in imported

    return list(filter(is_named, candidates.files))


def _enter(folder: Path, candidates: _Candidates) -> None:
    if (real := os.path.realpath(folder)) in candidates.entered:
        return
    candidates.entered.add(real)
    _, folders, files = next(os.walk(folder), ("", [], []))
    candidates.folders += [folder / name for name in sorted(folders)]
    wanted = (folder / name for name in sorted(files) if name.endswith((".py", *_NATIVE)))
    candidates.files += filter(os.path.isfile, wanted)
