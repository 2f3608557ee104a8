"""The files that make up an impl or an op, found from their text alone."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from kbench.errors import UserError
from kbench.problems.impls import Impl
from kbench.problems.listings import NATIVE, Listing, listing
from kbench.problems.modules import import_folder, module_of
from kbench.system.paths import is_builtin, is_folder, is_installed
from kbench.system.project import find_project
from kbench.system.reading import read_bytes
from kbench.system.revisions import copy_holding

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


_NATIVE_SUFFIX = re.compile("|".join(map(re.escape, NATIVE)))

# The folders that have been named so far, by their real paths.
_Entered = dict[str, tuple[Path, Listing]]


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
    found = {each: read_bytes(each) for each in reversed(unread)}
    entered: _Entered = {}
    for folder in (path.parent, *around, *packages):
        _enter(folder, entered)
    given: Counter[str] = Counter()
    limited = 0
    while unread:
        for other in _named(found[unread.pop()].decode(errors="replace"), path, libraries, entered):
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


def _named(text: str, path: Path, libraries: set[str], entered: _Entered) -> list[Path]:
    """By single words, since paths are often put together. A file too many does less harm than one too few."""
    imported = set(re.findall(r"\w+", " ".join(_IMPORT.findall(re.sub(r"#.*", "", text))))) - _INSTALLED
    pieces = imported | set(_PIECE_OF_PATH.findall(text))
    # The list grows as it is walked.
    folders = list(entered.values())
    for folder, listed in folders:
        for name in sorted((pieces & listed.names) - (libraries if folder == path.parent else set())):
            if is_folder(folder / name) and (inner := _enter(folder / name, entered)):
                folders.append(inner)
    # The names that the text could mean are looked up, so that the cost does not grow with the folder.
    wanted = {f"{name}.py" for name in imported - {"__init__"}} | {path.stem + suffix for suffix in NATIVE}
    wanted |= _native_names(text, {length for _, listed in folders for length in listed.native_lengths})
    files = (
        folder / name
        for folder, listed in folders
        for name in sorted(listed.names & (wanted | {"__init__.py"} if folder.name in imported else wanted))
    )
    return list(filter(os.path.isfile, files))


def _native_names(text: str, lengths: set[int]) -> set[str]:
    """Every stretch of the text that has one of these lengths and ends like a native source."""
    starts = (found.start() for found in _NATIVE_SUFFIX.finditer(text))
    ends = [start + len(suffix) for start in starts for suffix in NATIVE if text.startswith(suffix, start)]
    return {name for end in ends for length in lengths if (name := text[max(0, end - length) : end]).endswith(NATIVE)}


def _enter(folder: Path, entered: _Entered) -> tuple[Path, Listing] | None:
    """Gives nothing for a folder that has been entered before, by whatever path."""
    if (real := os.path.realpath(folder)) in entered:
        return None
    entered[real] = folder, listing(folder)
    return entered[real]
