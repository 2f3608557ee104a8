"""Import a file by its path."""

import importlib.machinery
import importlib.util
import re
import sys
import types
from pathlib import Path


class _FreshLoader(importlib.machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> types.CodeType:
        # A .pyc is matched to its source by size and whole seconds, so it can hide a quick edit.
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


def import_file(path: Path, package: str) -> types.ModuleType:
    """Helpers beside the file can be imported both as `from . import _helper` and as `import _helper`."""
    parent = sys.modules[package] = types.ModuleType(package)
    parent.__path__ = [str(path.parent)]
    # At the end of the path, so that an impl named torch.py or triton.py hides no library.
    sys.path.append(str(path.parent))
    name = package + "." + re.sub(r"\W", "_", path.stem, flags=re.ASCII)
    loader = _FreshLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    setattr(parent, name.rpartition(".")[2], module)
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        loader.exec_module(module)
    finally:
        sys.dont_write_bytecode = before
    return module
