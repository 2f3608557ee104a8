"""The tolerance of an op that states none: a few times the error that its own reference makes."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kbench.numerics.compare import Expected, as_real, errors
from kbench.numerics.pieces import pieces
from kbench.records.schema import Finding

# Room for a kernel that rounds at other places than the reference does.
_TIMES_OWN_ERROR = 4
# Room for another order of addition, for atomics and for approximate functions. It is a 16th of one fp16 rounding.
_ACCUMULATOR_ROUNDOFFS = 512
_BF16_ROUNDOFF = 2.0**-8
# With fewer elements than this, a result's size and its error can both be small by chance.
FEW_ELEMENTS = 1024
SAMPLE_DRAWS = 8

DERIVED = Finding("derived-tolerance", "from the reference's own error against float64.")
NEAR_MISS = (
    "The tolerance is derived, and this is close to it: the impl may only round more often than the reference. "
    "If that is fine, raise TOLERANCE_FACTOR in op.py"
)


@dataclass(frozen=True)
class Typical:
    """One output's rms and its reference's relative error, over several sets of inputs."""

    rms: float = 0.0
    error: float = 0.0


def typical_error(exact: Sequence[Tensor], own: Sequence[Tensor]) -> Typical:
    rms = float(_rms(torch.cat([as_real(each).flatten() for each in exact])))
    pairs = zip(exact, own, strict=True)
    return Typical(rms, max(_relative_error(wide, narrow, _scale(as_real(wide), rms)) for wide, narrow in pairs))


def derived(exact: Tensor, own: Tensor, dtype: torch.dtype, typical: Typical, factor: float) -> Expected:
    if not (dtype.is_floating_point or dtype.is_complex) or not exact.numel():
        return Expected(exact, 0.0, dtype)
    scale, kind = _scale(as_real(exact), typical.rms), torch.finfo(dtype)
    # Below the normal range the steps stop shrinking.
    smallest_step = kind.smallest_normal * kind.eps
    if kind.bits == 8:
        # Several roundings of so coarse a format would pass anything. It allows a tie that falls the other way.
        return Expected(exact, factor * (_BF16_ROUNDOFF * scale + smallest_step), dtype, factor * kind.eps)
    error = max(_relative_error(exact, own, scale), typical.error, kind.eps / 2)
    share = _TIMES_OWN_ERROR * error + _ACCUMULATOR_ROUNDOFFS * min(kind.eps, torch.finfo(torch.float32).eps) / 2
    return Expected(exact, factor * (share * scale + smallest_step), dtype, factor * share)


@contextlib.contextmanager
def all_in_float64() -> Iterator[None]:
    """References for half precision often say x.float(), which here would narrow x."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Widened():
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


def _scale(exact: Tensor, least: float) -> Tensor:
    """An element that cancels to 0 still carries the error of its terms, whose size its row shows."""
    overall = _rms(exact).clamp(min=least)
    return torch.maximum(_rms(exact, -1), overall) if exact.dim() > 1 else overall


def _rms(values: Tensor, dim: int | None = None) -> Tensor:
    return values.double().nan_to_num(0.0, 0.0, 0.0).square_().mean(dim, keepdim=dim is not None).sqrt()


def _relative_error(exact: Tensor, own: Tensor, scale: Tensor) -> float:
    # Where the reference overflows in its own dtype it has no error to go by, and an impl must do better.
    exact, own, scale = as_real(exact), as_real(own), scale.expand_as(as_real(exact))
    shares = (errors(own[at], exact[at]) / (exact[at].double().abs() + scale[at]) for at in pieces(exact.shape))
    return max(float(each.nan_to_num_(0.0, 0.0).max()) for each in shares) if exact.numel() else 0.0
