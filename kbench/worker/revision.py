"""An impl from a git revision gets that revision of its repository's packages too."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from kbench.system.git import copy_holding


@dataclass
class _Redirect:
    here: Path
    copy: Path

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if path is not None:
            return None
        specs = (finder.find_spec(name, None) for finder in sys.meta_path if finder is not self)
        today = next(filter(None, specs), None)
        folders = list(today.submodule_search_locations or ()) if today else []
        place = Path(folders[0] if folders else (today and today.origin) or "").parent
        if not place.is_relative_to(self.here):
            return today
        then = PathFinder.find_spec(name, [str(self.copy / place.relative_to(self.here))])
        if then and then.submodule_search_locations is not None:
            # What git does not hold, such as a built extension, still comes from the working tree.
            then.submodule_search_locations = [*then.submodule_search_locations, *folders]
        return then or today


def follow_revision(impl: Path) -> None:
    if copy := copy_holding(impl):
        sys.meta_path.insert(0, _Redirect(Path.cwd(), copy))
