"""kbench checks and times GPU kernels. What this module exports is the whole Python API."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kbench.cuda.launch import Kernel, load_kernel, load_library

__version__ = "0.1.0"

__all__ = ["Kernel", "__version__", "load_kernel", "load_library"]


def __getattr__(name: str) -> object:
    # These import torch, which the commands that only read files must not pay for.
    if name in __all__:
        from kbench.cuda import launch

        return getattr(launch, name)
    raise AttributeError(f"module 'kbench' has no attribute {name!r}")
