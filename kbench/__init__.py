"""kbench checks and times GPU kernels. What this module exports is the whole Python API."""

from typing import TYPE_CHECKING

__version__ = "0.2.0"

__all__ = [
    "Comparison",
    "Evaluator",
    "Finding",
    "Kernel",
    "Result",
    "Row",
    "Run",
    "UserError",
    "__version__",
    "bench",
    "check",
    "compare",
    "load",
    "load_kernel",
    "load_library",
    "measure",
    "run",
]

# Some of these import torch, which a program that only reads files must not pay for. Importing a submodule binds its
# name here, so none may be named like an export.
_HOMES = {
    "api.callables": ("bench", "check"),
    "api.evaluating": ("Evaluator",),
    "api.running": ("run",),
    "api.stored": ("compare", "load"),
    "api.timing": ("measure",),
    "devices.nvidia.launch": ("Kernel", "load_kernel", "load_library"),
    "errors": ("UserError",),
    "records.comparison": ("Comparison", "Row"),
    "records.schema": ("Finding", "Result", "Run"),
}

if TYPE_CHECKING:
    from kbench.api.callables import bench, check
    from kbench.api.evaluating import Evaluator
    from kbench.api.running import run
    from kbench.api.stored import compare, load
    from kbench.api.timing import measure
    from kbench.devices.nvidia.launch import Kernel, load_kernel, load_library
    from kbench.errors import UserError
    from kbench.records.comparison import Comparison, Row
    from kbench.records.schema import Finding, Result, Run
else:
    # Out of a type checker's sight, which would otherwise accept every misspelt name.
    def __getattr__(name: str) -> object:
        from importlib import import_module

        for home, names in _HOMES.items():
            if name in names:
                if name in ("run", "compare", "measure", "check", "bench", "Evaluator"):
                    import_module("kbench.system.support").require_supported_system()
                globals()[name] = getattr(import_module(f"kbench.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module 'kbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})
