"""Import a file by its path, alone or as part of its package."""

import contextlib
import functools
import hashlib
import importlib.machinery
import importlib.util
import linecache
import os
import re
import sys
import types
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path

from kbench.errors import UserError
from kbench.problems.impls import Impl
from kbench.problems.modules import import_folder, place_of
from kbench.problems.sources import impl_sources, packages_of, sources
from kbench.system.git import top_folder
from kbench.system.paths import is_file, is_installed, shown
from kbench.system.project import find_project
from kbench.system.reading import read_bytes
from kbench.system.revisions import copy_holding
from kbench.text import as_utf8


class _FreshLoader(importlib.machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> types.CodeType:
        # A .pyc is matched to its source by size and whole seconds, so it can hide a quick edit.
        source = as_utf8(saved := self.get_data(self.path))
        if source != saved:  # Triton and tracebacks read the source again.
            lines = importlib.util.decode_source(source).splitlines(keepends=True)
            linecache.cache[self.path] = (len(source), None, lines, self.path)
        return compile(source, self.path, "exec", dont_inherit=True)


@dataclass(frozen=True)
class _Provided:
    files: dict[str, Path]

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if (file := self.files.get(name)) is None:
            return None
        return importlib.util.spec_from_file_location(name, file, loader=_FreshLoader(name, str(file)))


def provide_modules(files: dict[str, Path]) -> None:
    """Have `import NAME` load that file, in place of what an earlier call provided."""
    for earlier in [finder for finder in sys.meta_path if isinstance(finder, _Provided)]:
        sys.meta_path.remove(earlier)
        for name in earlier.files:
            sys.modules.pop(name, None)
    for name in files:
        sys.modules.pop(name, None)
    sys.meta_path.insert(0, _Provided(files))


def import_file(path: Path, package: str, names: dict[str, object] | None = None) -> types.ModuleType:
    """Helpers beside the file can be imported both as `from . import _helper` and as `import _helper`."""
    parent = sys.modules[package] = types.ModuleType(package)
    parent.__path__ = [str(path.parent)]
    # At the end of the path, so that an impl named torch.py or triton.py hides no library.
    sys.path.append(str(path.parent))
    files = sources(path)
    _load_afresh(files)
    _refuse_hidden_helpers(path.parent, files)
    name = package + "." + re.sub(r"\W", "_", path.stem, flags=re.ASCII)
    loader = _FreshLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module).update(names or {})
    setattr(parent, name.rpartition(".")[2], module)
    with _without_bytecode():
        loader.exec_module(module)
    return module


def import_from_package(path: Path, name: str) -> types.ModuleType:
    """The module of that name, which has to be this very file."""
    folder, top = import_folder(path, name), name.partition(".")[0]
    if is_installed(folder, Path.cwd()):
        return importlib.import_module(name)
    spec = None if top in sys.modules else importlib.util.find_spec(top)
    if not (spec and spec.origin and place_of(Path(spec.origin).resolve()) == folder / top):
        sys.path.insert(0, str(folder))
    with _without_bytecode():
        module = importlib.import_module(name)
    if Path(found := module_file(module)).resolve() != path.resolve():
        other = shown(Path(found)) if found else "a module of Python's own"
        raise ImportError(f"`import {name}` finds {other}, not {shown(path)}. Rename it, or set `pythonpath`.")
    return module


def load_library_afresh(impl: Impl) -> None:
    """Before the op is imported, which may use the same library."""
    if any(not is_installed(folder, Path.cwd()) for folder in packages_of(impl)):
        # The import says what is wrong with a file, in the impl's own row.
        with contextlib.suppress(UserError):
            _load_afresh(impl_sources(impl))


def _load_afresh(files: Iterable[Path]) -> None:
    for folder in {str(file.parent) for file in files}:
        sys.path_importer_cache[folder] = importlib.machinery.FileFinder(
            folder,
            (importlib.machinery.ExtensionFileLoader, importlib.machinery.EXTENSION_SUFFIXES),
            (_FreshLoader, importlib.machinery.SOURCE_SUFFIXES),
            (importlib.machinery.SourcelessFileLoader, importlib.machinery.BYTECODE_SUFFIXES),
        )


@contextlib.contextmanager
def _without_bytecode() -> Iterator[None]:
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before


def hidden_file(name: str, folder: Path, found: str | None) -> str | None:
    """What to tell an author whose `import NAME` gave the file `found`, if a file in the folder has that name."""
    own = next(filter(is_file, (folder / f"{name}.py", folder / name / "__init__.py")), None)
    if own is None or (found and own.resolve() == Path(found).resolve()):
        return None
    other = shown(Path(found)) if found else "a module of Python's own"
    return f"`import {name}` finds {other}, not {shown(own)}. Rename that file, or write `from . import {name}`."


def _refuse_hidden_helpers(folder: Path, files: dict[Path, bytes]) -> None:
    """An op and its impl may each have a `_common.py`, and with the other's the impl may well run without an error."""
    for helper, text in files.items():
        name = helper.stem
        if helper != folder / f"{name}.py" or not name.startswith("_") or not name.isidentifier():
            continue
        plain = re.compile(rf"^\s*(from|import( [\w., ]+,)?) +{name}\b".encode(), re.MULTILINE)
        spec = importlib.util.find_spec(name) if any(map(plain.search, files.values())) else None
        if spec and isinstance(spec.loader, _FreshLoader) and read_bytes(Path(spec.loader.path)) != text:
            raise ImportError(hidden_file(name, folder, spec.origin))


def is_own_module(name: str) -> bool:
    """kbench's, the op's or the impl's."""
    return bool(re.match(r"kbench($|[._])", name))


def module_file(module: object) -> str:
    """Without running the `__getattr__` of a lazy module. Some of torch's give a bare name, which is no file."""
    file = getattr(module, "__dict__", {}).get("__file__")
    return file if isinstance(file, str) and os.sep in file else ""


def imports_hash(folder: Path) -> str:
    """Of the modules that were loaded from the user's repository, since an impl is often a thin call of its package."""
    copy = copy_holding(folder)
    project = copy.root if copy else top_folder(Path.cwd()) or find_project().folder
    # kbench, the op and the impl have a version or a hash of their own.
    files = {module_file(module) for name, module in list(sys.modules.items()) if not is_own_module(name)}
    own = (file for file in files if file.startswith(f"{project}{os.sep}") and not is_installed(Path(file), project))
    return hashlib.sha256(b"".join(map(_digest, sorted(own)))).hexdigest()[:16]


@functools.cache
def _digest(file: str) -> bytes:
    with contextlib.suppress(OSError):
        return hashlib.sha256(Path(file).read_bytes()).digest()
    return b""
