"""Act when the script has imported a module, or has defined something of its own."""

import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from kbench.problems.modules import missing_from_path


@dataclass
class _Finder:
    wanted: Callable[[ModuleSpec], bool]
    action: Callable[[], None]

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        later = (each for each in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(each, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.has_location and self.wanted(spec):
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                _IMPORTED.add(name)
                self.action()

            loader.exec_module = execute_and_act
        return spec


_IMPORTED: set[str] = set()


def after_import(names: Collection[str], action: Callable[[], None], files: Collection[str] = ()) -> None:
    def wanted(spec: ModuleSpec) -> bool:
        return spec.name in names or (bool(files) and str(Path(spec.origin or "").resolve()) in files)

    _IMPORTED.update(name for name in names if name in sys.modules)
    sys.meta_path.insert(0, _Finder(wanted, action))


def imported() -> dict[str, ModuleType]:
    """Those of the watched modules whose code has run to its end."""
    return {name: sys.modules[name] for name in _IMPORTED if name in sys.modules}


def after_each_line_of_script(is_wanted: Callable[[ModuleType], bool], action: Callable[[ModuleType], bool]) -> None:
    """Until the action returns True. Python runs at its usual speed from then on."""

    def on_line(frame: FrameType, event: str, _: object) -> Any:
        if action(sys.modules["__main__"]) or event == "return":
            sys.settrace(None)
            return None
        return on_line

    def on_call(frame: FrameType, *_: object) -> Any:
        if frame.f_code.co_name != "<module>" or frame.f_globals.get("__name__") != "__main__":
            return None
        if is_wanted(sys.modules["__main__"]):
            return on_line
        sys.settrace(None)
        return None

    sys.settrace(on_call)


def import_name(module: ModuleType) -> str:
    """The name by which another program imports it, which for the script is not `__main__`."""
    return module.__spec__.name if module.__spec__ else Path(module.__file__ or "").stem


def import_obstacle(module: ModuleType) -> str | None:
    if module.__name__ != "__main__" or b"__main__" in Path(module.__file__ or "").read_bytes():
        return None
    return (
        "is defined in the script, which an op cannot import without running it. Put the script's work under "
        '`if __name__ == "__main__":`'
    )


def folders_of(module: ModuleType) -> list[str]:
    """What an op has to add to Python's path in order to import it."""
    file = Path(getattr(module, "__file__", None) or "").resolve()
    return missing_from_path(file, import_name(module)) if file.is_file() else []
