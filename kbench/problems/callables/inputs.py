"""The function that makes a call's arguments, for `kbench.check` and `kbench.bench`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from kbench.errors import UserError
from kbench.numerics import nested
from kbench.problems.interface import Data


@dataclass(frozen=True)
class Inputs:
    make: Callable[[], Any]
    names: tuple[str, ...]
    by_name: bool
    device: torch.device
    # Those that get gradients: the ones that ask for them, or else all.
    grad: tuple[str, ...]

    def draw(self) -> Data:
        data = _as_data(self.make())
        if len(data) != len(self.names):
            raise UserError(f"inputs() gave {len(self.names)} arguments, and then {len(data)}")
        return data

    def call(self, function: Callable[..., Any], data: Data) -> Any:
        return function(**dict(zip(self.names, data, strict=True))) if self.by_name else function(*data)


def read_inputs(make: Callable[[], Any], like: Callable[..., Any]) -> Inputs:
    """Positional arguments are named as `like` names them."""
    made = make()
    data = _as_data(made)
    devices = {each.device for each in nested.tensors(data)}
    if not devices:
        raise UserError(f"inputs() must return a tensor, or a tuple or a dict of arguments with one, not {made!r:.60}")
    gpus = devices - {torch.device("cpu")}
    if len(gpus) > 1 or any(each.type != "cuda" for each in gpus):
        raise UserError(f"inputs() must use the CPU or one NVIDIA GPU, not {', '.join(sorted(map(str, gpus)))}")
    names = tuple(made) if isinstance(made, dict) else _positional_names(like, len(data))
    asking = (
        name
        for name, value in zip(names, data, strict=True)
        if any(each.requires_grad for each in nested.tensors(value))
    )
    return Inputs(make, names, isinstance(made, dict), next(iter(gpus or devices)), tuple(asking) or names)


def _as_data(made: Any) -> Data:
    return (
        tuple(made.values()) if isinstance(made, dict) else tuple(made) if isinstance(made, tuple | list) else (made,)
    )


def _positional_names(function: Callable[..., Any], count: int) -> tuple[str, ...]:
    try:
        parameters = inspect.signature(function.forward if isinstance(function, nn.Module) else function).parameters
    except (TypeError, ValueError):  # torch's own functions have no signature.
        return tuple(f"args[{index}]" for index in range(count))
    names = [name for name, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD][:count]
    return (*names, *(f"args[{index}]" for index in range(len(names), count)))
