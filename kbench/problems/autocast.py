"""An op's `autocast`: its reference and its impls are called as in mixed-precision training."""

import contextlib
from typing import Any

import torch

from kbench.numerics import nested
from kbench.problems.interface import Data, ImplFunction
from kbench.problems.op import OpSource


def autocast(source: OpSource, data: Data) -> contextlib.AbstractContextManager[Any]:
    """It leaves float64 alone, so the exact answer stays exact."""
    if not source.autocast:
        return contextlib.nullcontext()
    on_gpu = any(each.is_cuda for each in nested.tensors(data))
    return torch.autocast("cuda" if on_gpu else "cpu", getattr(torch, source.autocast))


def under_autocast(source: OpSource, kernel: ImplFunction, device_type: str) -> ImplFunction:
    return torch.autocast(device_type, getattr(torch, source.autocast))(kernel) if source.autocast else kernel
