"""Tell which problem each solution in a folder is for."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from kbench.errors import UserError
from kbench.problems.files import files_in
from kbench.problems.op import Op
from kbench.problems.sol import layout
from kbench.problems.sol.definition import read_definition
from kbench.problems.sol.documents import parsed
from kbench.records.results import group_by
from kbench.system.paths import shown
from kbench.system.reading import read_bytes
from kbench.text import encodable


class Header(NamedTuple):
    """What a JSON file says of itself. One that is neither a solution nor something else may be a broken solution."""

    is_solution: bool = False
    # A definition, SOL-ExecBench's settings, or a file that kbench has written.
    is_other: bool = False
    definition: str | None = None
    author: str | None = None


def header(path: Path) -> Header:
    if path.suffix != ".json":
        return Header()
    try:
        status = path.stat()
    except (OSError, ValueError):
        return Header()
    return _header(path, status.st_mtime_ns, status.st_size)


@functools.lru_cache(maxsize=1 << 16)
def _header(path: Path, *version: int) -> Header:
    """Each of a data set's problems asks about all of its solutions."""
    try:
        value = parsed(read_bytes(path), "")
    except UserError:
        return Header()
    if not isinstance(value, dict):
        return Header()
    if not {"spec", "sources"} & value.keys():
        return Header(is_other=path.name == "config.json" or bool({"axes", "schema"} & value.keys()))
    texts = (each if isinstance(each := value.get(key), str) else None for key in ("definition", "author"))
    return Header(True, False, *texts)


def own_solutions(problem: Path) -> list[Path]:
    """Those that come with the problem."""
    if not (root := layout.trace_root(problem)):
        return [path for path in files_in(problem.parent, ".json", ".py") if _is_beside_its_problem(path)]
    name = read_definition(problem).name
    return [path for path in layout.files_under(root / "solutions", ".json") if header(path).definition == name]


def impls_in(op: Op, folder: Path) -> list[Path]:
    """A file in a subfolder must name the definition. One in the folder itself must only name no other."""
    name = read_definition(op.path).name
    return [
        path
        for path in _candidates(folder)
        if header(path).definition == name or (path.parent == folder and header(path).definition is None)
    ]


def solutions_in(folder: Path, problems: Sequence[Path]) -> dict[Path, dict[str, Path]]:
    """For each problem, its solutions by the name of the entry that they belong to."""
    names = {problem: read_definition(problem).name for problem in problems}
    homes = {problem.parent: problem for problem in problems if not layout.trace_root(problem)}
    by_name = group_by(problems, lambda problem: names[problem])
    by_folder = group_by(homes.values(), lambda problem: problem.parent.name)

    def owners(path: Path) -> list[Path]:
        if path.parent in homes:
            return [homes[path.parent]]
        if written := header(path).definition:
            return by_name.get(written, [])
        found = (table.get(name) for name in (path.stem, path.parent.name) for table in (by_folder, by_name))
        return next(filter(None, found), [])

    pairs = [(problem, path) for path in _candidates(folder) for problem in owners(path)]
    if not pairs:
        raise UserError(
            f"{shown(folder)}: no file there solves one of these problems. A JSON solution names its `definition`, "
            "and a .py file or its folder is named as the problem is."
        )
    entries: list[Callable[[Path], str]] = [
        lambda path: folder.name,
        lambda path: f"{folder.name}/{header(path).author or path.stem}",
        lambda path: f"{folder.name}/{path.stem}",
        lambda path: str(path.relative_to(folder.parent)),
    ]
    # The fewest entries among which no problem has two solutions.
    entry = next(each for each in entries if len({(problem, each(path)) for problem, path in pairs}) == len(pairs))
    found: dict[Path, dict[str, Path]] = {problem: {} for problem in problems}
    for problem, path in pairs:
        found[problem][encodable(entry(path))] = path
    return found


def _candidates(folder: Path) -> list[Path]:
    is_home = functools.cache(layout.is_problem_folder)
    files = layout.files_under(folder, ".json", ".py")
    possible = (path for path in files if not header(path).is_other)
    return [path for path in possible if not is_home(path.parent) or _is_beside_its_problem(path)]


def _is_beside_its_problem(path: Path) -> bool:
    """A problem's folder also holds copies of the reference and of the solutions' sources."""
    return header(path).is_solution or (path.stem.startswith("solution") and not header(path).is_other)
