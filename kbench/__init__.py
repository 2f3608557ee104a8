"""kbench checks and times GPU kernels. What this module exports is the whole Python API."""

__version__ = "0.1.0"

__all__ = ["__version__"]
