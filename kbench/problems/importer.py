"""Import a file by its path."""

import contextlib
import functools
import hashlib
import importlib.machinery
import importlib.util
import os
import re
import sys
import types
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path

from kbench.problems.sources import sources

_OWN = re.compile(r"kbench($|[._])")


class _FreshLoader(importlib.machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> types.CodeType:
        # A .pyc is matched to its source by size and whole seconds, so it can hide a quick edit.
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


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
    for folder in {str(file.parent) for file in sources(path)}:
        sys.path_importer_cache[folder] = importlib.machinery.FileFinder(
            folder,
            (importlib.machinery.ExtensionFileLoader, importlib.machinery.EXTENSION_SUFFIXES),
            (_FreshLoader, importlib.machinery.SOURCE_SUFFIXES),
            (importlib.machinery.SourcelessFileLoader, importlib.machinery.BYTECODE_SUFFIXES),
        )
    name = package + "." + re.sub(r"\W", "_", path.stem, flags=re.ASCII)
    loader = _FreshLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module).update(names or {})
    setattr(parent, name.rpartition(".")[2], module)
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        loader.exec_module(module)
    finally:
        sys.dont_write_bytecode = before
    return module


def imports_hash() -> str:
    """Of the modules that were loaded from the current folder. An impl is often a thin call of its team's package."""
    here, modules = f"{Path.cwd()}{os.sep}", list(sys.modules.items())
    # kbench, the op and the impl have a version or a hash of their own.
    files = (str(getattr(module, "__dict__", {}).get("__file__")) for name, module in modules if not _OWN.match(name))
    own = sorted({file for file in files if file.startswith(here) and "-packages/" not in file})
    return hashlib.sha256(b"".join(map(_digest, own))).hexdigest()[:16]


@functools.cache
def _digest(file: str) -> bytes:
    with contextlib.suppress(OSError):
        return hashlib.sha256(Path(file).read_bytes()).digest()
    return b""
