"""Inputs that a workload takes from safetensors files."""

import os
from pathlib import Path

import safetensors
import torch
from torch import Tensor

from kbench.errors import UserError
from kbench.problems.sol.layout import trace_root
from kbench.problems.sol.workloads import SafetensorsInput
from kbench.records.failure import Rejected
from kbench.system.paths import is_file, shown
from kbench.text import first_line

_VARIABLE = "FLASHINFER_TRACE_DIR"
_LFS_POINTER = b"version https://git-lfs"


def read_tensor(given: SafetensorsInput, shape: tuple[int, ...], dtype: torch.dtype, definition: Path) -> Tensor:
    path = _find(Path(given.path), definition)
    try:
        with path.open("rb") as start:
            if start.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise Rejected("skipped", f"{shown(path)} has not been downloaded. Run `git lfs pull` in its data set")
        with safetensors.safe_open(path, "pt") as file:
            tensor: Tensor = file.get_tensor(given.tensor_key)
    except (safetensors.SafetensorError, OSError) as error:
        raise UserError(f"cannot read '{given.tensor_key}' from {shown(path)}: {first_line(error)}") from None
    if (tensor.shape, tensor.dtype) != (shape, dtype):
        found, wanted = f"{tensor.dtype} {list(tensor.shape)}", f"{dtype} {list(shape)}"
        raise UserError(f"'{given.tensor_key}' in {shown(path)} is {found}, and the case needs {wanted}")
    return tensor


def _find(written: Path, definition: Path) -> Path:
    """SOL-ExecBench's paths begin with the folders in which its own scripts keep the data set."""
    named = [Path(os.environ[_VARIABLE])] if os.environ.get(_VARIABLE) else []
    roots = [trace_root(definition) or definition.parent, *named]
    tails = [root.joinpath(*written.parts[start:]) for root in roots for start in range(len(written.parts))]
    if found := next(filter(is_file, [*tails, *(folder / written for folder in definition.parents)]), None):
        return found
    raise Rejected(
        "skipped", f"needs {written}. Download the data set flashinfer-ai/flashinfer-trace, and set {_VARIABLE} to it"
    )
