"""The tolerance of an op that states none: a few times the error that its own reference makes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from kbench.numerics.compare import Expected, as_real, errors
from kbench.numerics.pieces import pieces
from kbench.numerics.scale import geometric_fit, local_scale, magnitudes, rms
from kbench.records.schema import Finding

BF16_ROUNDOFF = 2.0**-8
# With fewer elements than this, a result's size and its error can both be small by chance.
FEW_ELEMENTS = 1024
SAMPLE_DRAWS = 8

# Room for a kernel that rounds at other places than the reference does.
_TIMES_OWN_ERROR = 4
# Room for another order of addition, for atomics and for approximate functions. It is a 16th of one fp16 rounding.
ACCUMULATOR_ROUNDOFFS = 512
# Formulas such as exp(x) - 1 are off by a few roundoffs of 1, however small their result is.
_ROUNDOFFS_OF_ONE = 32
# The largest of a billion normal errors is about this many times their geometric mean. A larger one is a tie.
_LARGEST_PER_GEOMETRIC_MEAN = 12

DERIVED = Finding("derived-tolerance", "from the reference's own error against float64.")
NEAR_MISS = (
    "The tolerance is derived, and this is close to it: the impl may only round more often than the reference. "
    "If that is fine, raise TOLERANCE_FACTOR in op.py"
)


@dataclass(frozen=True)
class Typical:
    """What one output is like over several sets of inputs, so that one set cannot make its tolerance too tight."""

    rms: float = 0.0
    scale: float = 0.0
    # Relative to the value and its scale.
    error: float = 0.0


@dataclass(frozen=True)
class Derived:
    expected: Expected
    # The reference's usual relative error, and the tolerance as a share of the terms that make up an element.
    error: float = 0.0
    share: float = 0.0
    # However large its terms, no element is allowed more than this share of its value plus this scale.
    widest_share: float = 0.0
    widest_scale: Tensor | float = 0.0


def typical_error(exact: Sequence[Tensor], own: Sequence[Tensor]) -> Typical:
    values, rounded = (torch.cat([as_real(each).flatten() for each in group]) for group in (exact, own))
    if not (values.numel() and rounded.is_floating_point()):
        return Typical()
    sizes, overall = magnitudes(values, torch.float64), float(rms(values))
    # What cancels to 0, as the gradient of a key's bias does, would be taken for the usual size.
    scale = min(overall, float(local_scale(sizes[:, None], _negligible(rounded.dtype, overall)).max()))
    relative = _relative_errors(values, rounded, sizes + scale + torch.finfo(rounded.dtype).smallest_normal)
    usual = geometric_fit(relative[:, None], relative[:, None] > 0)
    return Typical(overall, scale, min(float(relative.max()), _LARGEST_PER_GEOMETRIC_MEAN * float(usual.max())))


def derived(
    exact: Tensor, own: Tensor, dtype: torch.dtype, typical: Typical, factor: float, least_size: float = 0.0
) -> Derived:
    """`least_size` is the size that the result usually has, where these inputs may make it far smaller."""
    if not (dtype.is_floating_point or dtype.is_complex) or not exact.numel():
        return Derived(Expected(exact, 0.0, dtype))
    kind, exact = torch.finfo(dtype), representable(exact, dtype)
    values, roundoff = as_real(exact), accumulator_roundoff(dtype)
    overall = rms(values).clamp(min=typical.rms)
    widest = torch.maximum(rms(values, -1), overall) if values.dim() > 1 else overall
    negligible = _negligible(dtype, max(float(overall), least_size))
    # Below the normal range the steps stop shrinking.
    least = negligible + kind.smallest_normal * kind.eps
    sizes = magnitudes(values, torch.float64 if kind.bits == 64 else torch.float32)
    # An element that cancels to 0 still carries the error of its terms, whose size its row and column show.
    scale = local_scale(sizes, negligible).clamp_(min=typical.scale).clamp_(max=widest.to(sizes.dtype))
    if kind.bits == 8:
        # Several roundings of so coarse a format would pass anything, so only a tie may move a step.
        share, steps = factor * BF16_ROUNDOFF, factor * kind.eps
        expected = Expected(exact, scale.mul_(share).add_(factor * least), dtype, steps if factor > 1 else 0.0)
        return Derived(expected, BF16_ROUNDOFF, share, steps, widest * share / steps)
    # Halves, since a mask may be the largest number there is.
    sizes = sizes.mul_(0.5).add_(scale, alpha=0.5)
    del scale
    lowest, spare = max(typical.error, kind.eps / 2), ACCUMULATOR_ROUNDOFFS * roundoff
    relative = _relative_errors(values, as_real(own), sizes).mul_(0.5)
    largest = max(float(relative.max()), lowest)
    error = relative.new_full((), largest)
    if largest > max(lowest, spare / _TIMES_OWN_ERROR**2):
        # An exact element counts as slightly off, or a result whose only errors are ties would be measured by them.
        error = geometric_fit(relative.clamp_(min=kind.eps / 32), sizes > 0)
        error.mul_(_LARGEST_PER_GEOMETRIC_MEAN).clamp_(lowest, largest)
    del relative
    usual = float(error.mean())
    tolerance = sizes.mul_(error.mul_(_TIMES_OWN_ERROR).add_(spare)).mul_(2).add_(least).mul_(factor)
    shares = (factor * (_TIMES_OWN_ERROR * each + spare) for each in (usual, largest))
    return Derived(Expected(exact, tolerance, dtype), usual, next(shares), next(shares), widest)


def representable(exact: Tensor, dtype: torch.dtype) -> Tensor:
    """An fp8 result is compared with the nearest fp8 value, whether or not the reference rounds to it."""
    if not (dtype.is_floating_point and dtype.itemsize == 1):
        return exact
    return exact.double().clamp(torch.finfo(dtype).min, torch.finfo(dtype).max).to(dtype).double()


def accumulator_roundoff(dtype: torch.dtype) -> float:
    return 2.0**-53 if dtype in (torch.float64, torch.complex128) else 2.0**-24


def _negligible(dtype: torch.dtype, size: float) -> float:
    return _ROUNDOFFS_OF_ONE * accumulator_roundoff(dtype) * min(1.0, size)


def _relative_errors(exact: Tensor, own: Tensor, sizes: Tensor) -> Tensor:
    relative = torch.empty_like(sizes)
    for at in pieces(exact.shape):
        relative[at] = errors(own[at], exact[at]).div_(sizes[at])
    # Where the reference overflows in its own dtype it has no error to go by, and an impl must do better.
    return relative.nan_to_num_(0.0, 0.0)
