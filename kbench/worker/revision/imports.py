"""An impl from a git revision imports that revision of its repository's code, however that gets on the path."""

import importlib.util
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from kbench.problems.importer import is_own_module, module_file
from kbench.system.git import is_tracked
from kbench.system.paths import is_installed
from kbench.system.revisions import Copy


@dataclass
class Redirect:
    copy: Copy
    # The problem's modules, which are today's on both sides.
    kept: Collection[str]
    # The user's extension modules, which may have been built outside the working tree.
    extensions: set[str] = field(default_factory=set)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if is_own_module(name) or name in self.kept:
            return None
        finders = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        folders = [str(folder) for folder in (sys.path if path is None else path)]
        if spec is None or spec.origin is None or (spec.has_location and self.copy.counterparts(spec.origin)):
            spec = self._at_revision(name, folders, spec) or spec or self._untracked(name, folders)
        if spec and spec.origin and isinstance(spec.loader, ExtensionFileLoader):
            package = Path(module_file(sys.modules.get(name.partition(".")[0])))
            if package.is_relative_to(self.copy.root) or not is_installed(Path(spec.origin), self.copy.top):
                self.extensions.add(spec.origin)
        return spec

    def _at_revision(self, name: str, folders: list[str], today: ModuleSpec | None) -> ModuleSpec | None:
        locations = list(today.submodule_search_locations or ()) if today else []
        files = self.copy.counterparts(today.origin) if today and today.origin else []
        if file := next(filter(Path.is_file, files), None):
            then = importlib.util.spec_from_file_location(name, file)
        else:
            # An editable install's finder knows folders that are not on the path.
            places = locations or ([today.origin] if today and today.origin else [])
            folders = [*folders, *(str(Path(place).parent) for place in places)]
            then = PathFinder.find_spec(name, [str(each) for old in folders for each in self.copy.counterparts(old)])
        if then is None or (then.origin is None and today and today.origin):
            return None
        if then.submodule_search_locations is not None:
            others = [folder for folder in locations if not self.copy.counterparts(folder)]
            then.submodule_search_locations = list(dict.fromkeys([*then.submodule_search_locations, *others]))
        return then

    def _untracked(self, name: str, folders: list[str]) -> ModuleSpec | None:
        """What git does not hold, such as a built extension, can only come from the working tree."""
        copied = (folder for folder in map(Path, folders) if folder.is_relative_to(self.copy.root))
        spec = PathFinder.find_spec(name, [str(self.copy.top / each.relative_to(self.copy.root)) for each in copied])
        if spec and spec.origin is None:
            spec.submodule_search_locations = list(spec.submodule_search_locations or ())
        return None if spec and spec.origin and is_tracked(Path(spec.origin)) else spec


def redirect_imports(copy: Copy, kept: Collection[str]) -> Redirect:
    # The op may have imported today's package for its reference. It keeps that, and the impl imports its own.
    names = (name for name in list(sys.modules) if "." not in name and name not in (*kept, "__main__"))
    packages = {name for name in names if not is_own_module(name) and _is_from_working_tree(sys.modules[name], copy)}
    for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
        del sys.modules[name]
    sys.meta_path.insert(0, redirect := Redirect(copy, kept))
    return redirect


def _is_from_working_tree(module: ModuleType, copy: Copy) -> bool:
    places = [module_file(module), *getattr(module, "__dict__", {}).get("__path__", ())]
    return any(copy.counterparts(place) for place in places if place)
