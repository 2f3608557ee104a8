"""The languages and libraries that a solution may need, and what to install for each."""

import contextlib
import importlib.machinery
import importlib.util
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from kbench.devices.nvidia.tools import toolkit_folders
from kbench.records.failure import Rejected
from kbench.system.paths import is_file

# The package that holds each module.
_PACKAGES = {
    "triton": "triton",
    "cutlass": "nvidia-cutlass-dsl",
    "cuda.tile": "cuda-tile",
    "cuda.bindings": "cuda-bindings",
    "cudnn": "nvidia-cudnn-frontend",
    "tilelang": "tilelang",
    "flashinfer": "flashinfer-python",
    "tvm_ffi": "apache-tvm-ffi",
}
_LANGUAGES = {
    "triton": "triton",
    "cute_dsl": "cutlass",
    "cutile": "cuda.tile",
    "cudnn_frontend": "cudnn",
    "tilelang": "tilelang",
}


def require_module(name: str) -> None:
    if _find(name) is None:
        raise _missing(name, _PACKAGES[name])


def require_languages(languages: Iterable[str]) -> None:
    for language in (each for each in languages if each in _LANGUAGES):
        require_module(_LANGUAGES[language])


@contextlib.contextmanager
def skipped_without(dependencies: Iterable[str] = ()) -> Iterator[None]:
    """Only for a library that is known or declared. Any other name may be a slip, or made up."""
    try:
        yield
    except ModuleNotFoundError as error:
        declared = {re.split(r"[^\w.-]", each.strip())[0].lower().replace("-", "_"): each for each in dependencies}
        package = (declared | _PACKAGES).get(name := error.name or "")
        if package is None:
            raise
        raise _missing(name, package) from None


def cutlass_includes() -> list[Path]:
    """Empty if it is not installed."""
    named = [Path(os.environ["CUTLASS_DIR"])] if os.environ.get("CUTLASS_DIR") else []
    roots = [*named, Path("/usr/local/cutlass"), *(folder / "source" for folder in _folders("cutlass_library"))]
    root = next((each.absolute() for each in roots if is_file(each / "include/cutlass/cutlass.h")), None)
    return [root / "include", root / "tools/util/include"] if root else []


def cuda_roots() -> list[Path]:
    """Each has include/ and lib/ or lib64/. The toolkit has no cuDNN, which torch's CUDA build brings as a wheel."""
    wheels = [each for folder in _folders("nvidia") for each in sorted(folder.iterdir())]
    return list(dict.fromkeys([*toolkit_folders(), *wheels]))


def _folders(package: str) -> list[Path]:
    spec = _find(package)
    return list(map(Path, spec.submodule_search_locations or ())) if spec else []


def _find(name: str) -> importlib.machinery.ModuleSpec | None:
    try:
        return importlib.util.find_spec(name)
    except (ModuleNotFoundError, ValueError):
        return None


def _missing(name: str, package: str) -> Rejected:
    return Rejected("skipped", f"needs {name}, which is not installed: pip install {package}")
