"""Run a reference in float64 or in its inputs' own dtypes."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kbench.numerics import nested
from kbench.numerics.outcome import Outcome

# Those whose values can be changed one by one, which leaves out packed types and bare exponents.
FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2)
_CASTS = (Tensor.to, Tensor.type, Tensor.type_as, Tensor.char, Tensor.byte, Tensor.short, Tensor.int, Tensor.long)


@dataclass(frozen=True)
class ReferenceCall:
    """A problem's reference, and the inputs of one call. Those of a module include its parameters."""

    inputs: Any
    # It may change its argument, and computes in whatever dtypes that has.
    run: Callable[[Any], Outcome]
    moves: nested.Moves = field(default_factory=dict)

    def exact(self, change: Callable[[Tensor], Tensor] = lambda each: each) -> Outcome:
        """`change` gets each input tensor once it is in float64."""
        inputs = nested.mapped(self.inputs, lambda each: change(widest(each, self.moves)))
        with all_in_float64():
            return detached(self.run(inputs))

    def own(self) -> Outcome:
        return detached(self.run(self.own_inputs()))

    def own_inputs(self) -> Any:
        return nested.mapped(nested.copied(self.inputs, self.moves), computable)


def detached(outcome: Outcome) -> Outcome:
    plain: Outcome = nested.mapped(outcome, Tensor.detach)
    return plain


def widest(tensor: Tensor, moves: nested.Moves | None = None) -> Tensor:
    """Always a copy, so that a reference which uses its arguments as scratch spoils nothing."""
    wide = torch.complex128 if tensor.is_complex() else torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to((moves or {}).get(tensor.device, tensor.device)).to(wide, copy=True)


def computable(tensor: Tensor) -> Tensor:
    """torch cannot compute in fp8, and bf16 holds all its values."""
    return tensor.bfloat16() if tensor.is_floating_point() and tensor.element_size() == 1 else tensor


@contextlib.contextmanager
def all_in_float64() -> Iterator[None]:
    """References for half precision often say x.float(), which here would narrow x."""
    with default_dtype(torch.float64), _Widened():
        yield


@contextlib.contextmanager
def default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


class _Widened(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        def widened(value: Any) -> Any:
            return torch.float64 if value is torch.float32 and func is not Tensor.view else value

        named = {name: widened(value) for name, value in (kwargs or {}).items()}
        return (Tensor.double if func is Tensor.float else func)(*map(widened, args), **named)


class OverflowingCasts(TorchFunctionMode):
    """Notes a cast to an integer type that cannot hold the value, whose result no two devices agree on."""

    seen = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in _CASTS and isinstance(result, Tensor) and args[0].is_floating_point() and is_integer(result.dtype):
            self.seen |= not bool(((result.double() - args[0].double()).abs() < 1).all())
        return result


def is_integer(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)
