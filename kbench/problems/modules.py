"""Find a module's file, and a file's module, without importing either."""

import contextlib
import importlib.machinery
import importlib.util
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from kbench.errors import UserError, unknown
from kbench.system.paths import in_real_folder, is_file, is_folder, is_installed
from kbench.system.project import find_project

_ENDINGS = ("/__init__.py", *importlib.machinery.EXTENSION_SUFFIXES, ".py")


def find_module(name: str) -> Path:
    """The project's sources come before Python's environment, where an older copy of them may be installed."""
    top, *rest = name.split(".")
    places = list(_places(top))
    if file := next(filter(None, (module_at(place.joinpath(*rest)) for place in places)), None):
        return in_real_folder(file)
    if not places:
        raise UserError(
            f"there is no module {top}. Install it, or list its folder under `pythonpath` in the [tool.kbench] table "
            "of pyproject.toml."
        )
    inside = [name.split(".")[:depth] for depth in range(len(rest), 0, -1)]
    parent = next((parts for parts in inside if is_folder(places[0].joinpath(*parts[1:]))), [top])
    raise unknown("module", name, (".".join([*parent, each]) for each in _modules_in(places[0].joinpath(*parent[1:]))))


def module_at(place: Path) -> Path | None:
    """`place` is the module's path without its ending."""
    return next(filter(is_file, (Path(f"{place}{ending}") for ending in _ENDINGS)), None)


def place_of(file: Path) -> Path:
    return file.parent if file.name == "__init__.py" else file.with_name(file.name.partition(".")[0])


def module_of(file: Path) -> str | None:
    """The name of a file that is part of a package."""
    place = place_of(file)
    packages = list(itertools.takewhile(lambda folder: is_file(folder / "__init__.py"), file.parents))
    if not packages:
        return None
    parts = place.relative_to(packages[-1].parent).parts
    return ".".join(parts) if all(map(str.isidentifier, parts)) else None


def import_folder(file: Path, module: str) -> Path:
    """What has to be on Python's path for the file to be that module."""
    return place_of(file).parents[module.count(".")]


def missing_from_path(file: Path, module: str) -> list[str]:
    """That folder, unless a worker has it on its path anyway."""
    folder, project = import_folder(file, module), find_project()
    return [] if is_installed(file, project.folder) or folder in project.pythonpath else [str(folder)]


def _places(top: str) -> Iterator[Path]:
    def among(folders: Iterable[Path]) -> list[Path]:
        return [place for folder in folders if is_folder(place := folder / top) or module_at(place)]

    project = find_project()
    yield from among(project.pythonpath)
    # A plain folder may only happen to have an installed package's name.
    yield from filter(module_at, [project.folder / top])
    with contextlib.suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(top):
            yield from map(Path, spec.submodule_search_locations or ())
            yield from [place_of(Path(spec.origin))] if spec.origin and spec.has_location else []
    yield from among([Path.cwd(), project.folder])


def _modules_in(folder: Path) -> list[str]:
    return [place_of(file).name for pattern in ("[!_]*.py", "*/__init__.py") for file in folder.glob(pattern)]
