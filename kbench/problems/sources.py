"""The files that make up an impl or an op, found from their text alone."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from kbench.errors import UserError
from kbench.problems.files import read_bytes

_NATIVE = (".cu", ".cuh", ".c", ".cc", ".cpp", ".h", ".hpp", ".ptx")
# impls/<op>/torch.py is a baseline, not what `import torch` finds.
_INSTALLED = {"torch", "triton", "cuda", "kbench"}
# A folder that gives more is a library, as a copy of CUTLASS is. Reading it at each save would slow a watch.
_MOST_FROM_A_FOLDER = 100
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


def sources(path: Path) -> dict[Path, bytes]:
    """The file, and the helpers and native sources in or under its folder that it names, directly or through others."""
    libraries: set[str] = set()
    while isinstance(found := _followed(path, libraries), str):
        libraries.add(found)
    return found


def _followed(path: Path, libraries: set[str]) -> dict[Path, bytes] | str:
    """Or the name of a folder beside the file that turns out to be a library."""
    found, unread, candidates = {path: read_bytes(path)}, [path], _Candidates()
    _enter(path.parent, candidates)
    candidates.folders = [folder for folder in candidates.folders if folder.name not in libraries]
    given: Counter[str] = Counter()
    while unread:
        for other in _named(found[unread.pop()].decode(errors="replace"), path.stem, candidates):
            if other in found:
                continue
            try:
                found[other] = read_bytes(other)
            except UserError:
                if other.parent == path.parent:
                    raise
                continue
            unread.append(other)
            top = other.relative_to(path.parent).parts[0]
            given[top] += 1
            if given[top] > _MOST_FROM_A_FOLDER:
                return top
    return found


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
