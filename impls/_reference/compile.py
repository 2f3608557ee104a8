"""The op's reference in the inputs' own dtypes, under torch.compile with static shapes."""

from collections.abc import Callable
from typing import Any

import torch


def wrap(reference: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(reference, dynamic=False)
