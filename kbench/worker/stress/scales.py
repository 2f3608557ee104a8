"""Large and tiny values, outliers, rows of mixed scale, and values on which the answer does not vanish."""

import functools
import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from kbench.numerics.dtypes import is_integer
from kbench.worker.stress.inputs import StressInput, Transform, Usual, leading, together_or_alone, values_of
from kbench.worker.stress.signs import centred, may_be_negative

# exp() overflows fp32 from 89 on, and fp8 ends at 448.
_LARGE = 400
_LEAST_FACTOR = 16
_OUTLIER = 110
# An outlier moves the sum of its row by at least this many rounding steps.
_OUTLIER_STEPS = 32
# A variance of this size squared is well below the usual epsilons.
_TINY = 2.0**-10
_SUBNORMAL_STEPS = 2
_ROW_EXPONENTS = (0, -6, 6, -3, 3)
_VANISHED = 2.0**-20
_VANISHED_SHARE = 0.75
# The product of thousands of values this close to 1 stays in range.
_AROUND_ONE = 2.0**-6


def scales(usual: Usual) -> Iterator[StressInput]:
    tensors = leading(usual.free)
    large: dict[str, Transform] = {
        label: functools.partial(_enlarged, dtype=each.dtype) for label, each in tensors.items()
    }
    signed = {label: _after_centring(large[label]) for label, each in tensors.items() if may_be_negative(label, each)}
    yield itertools.chain(
        itertools.islice(together_or_alone("large and of both signs", large | signed), len(signed) and 1),
        together_or_alone(f"scaled up to {_LARGE // 2} or more", large),
    )
    tiny: dict[str, Transform] = {
        label: functools.partial(_shrunk, dtype=each.dtype) for label, each in tensors.items()
    }
    yield together_or_alone("scaled down", tiny)
    # The normal values of fp8 are all too large for an epsilon to matter.
    coarse = {label: each.dtype for label, each in tensors.items() if torch.finfo(each.dtype).smallest_normal > _TINY}
    subnormal: dict[str, Transform] = {
        label: functools.partial(_subnormal, dtype=dtype) for label, dtype in coarse.items()
    }
    yield together_or_alone("scaled down to its smallest values", subnormal)
    outliers: dict[str, Transform] = {
        label: functools.partial(_outliers, dtype=each.dtype) for label, each in list(tensors.items())[:1]
    }
    yield together_or_alone("holding an outlier in most rows, often at an end", outliers)
    shape = next((each.shape for each in tensors.values()), None)
    rows = [label for label, each in tensors.items() if each.shape == shape and math.prod(each.shape[:-1]) > 1]
    yield together_or_alone("in rows of mixed scale", dict.fromkeys(rows, _mixed))
    # In a row of zeros every index is tied.
    has_indices = any(is_integer(each.dtype) and each.element_size() > 1 for each in usual.answer)
    yield itertools.chain(
        together_or_alone(
            "zero in the first row and large in the last", dict.fromkeys(() if has_indices else rows, _ends)
        ),
        together_or_alone("large in the last row", dict.fromkeys(rows, _large_last_row)),
    )
    if any(map(_vanishes, usual.answer)):
        yield together_or_alone("close to 1", dict.fromkeys(tensors, _around_one))


def _enlarged(values: Tensor, dtype: torch.dtype) -> Tensor:
    largest = _largest(values)
    return values.mul_(_power_of_two(min(max(_LARGE / largest, _LEAST_FACTOR), torch.finfo(dtype).max / largest)))


def _after_centring(transform: Transform) -> Transform:
    return lambda values: transform(centred(values))


def _shrunk(values: Tensor, dtype: torch.dtype) -> Tensor:
    most = max(_TINY, 2 * torch.finfo(dtype).smallest_normal)
    return values.mul_(_power_of_two(min(most / _largest(values), 1 / _LEAST_FACTOR)))


def _subnormal(values: Tensor, dtype: torch.dtype) -> Tensor:
    kind = torch.finfo(dtype)
    return values.mul_(_power_of_two(_SUBNORMAL_STEPS * kind.smallest_normal * kind.eps / _largest(values)))


def _mixed(values: Tensor) -> Tensor:
    dim = next((dim for dim, size in enumerate(values.shape[:-1]) if size > 1), 0)
    factors = values.new_tensor(_ROW_EXPONENTS).exp2_().repeat(values.shape[dim])[: values.shape[dim]]
    values.movedim(dim, -1).mul_(factors)
    return values


def _outliers(values: Tensor, dtype: torch.dtype) -> Tensor:
    """In half precision, one dropped element of a long row shows only if it outweighs the others."""
    rows, kind = values.reshape(-1, values.shape[-1]), torch.finfo(dtype)
    size = min(max(_OUTLIER, _OUTLIER_STEPS * kind.eps * rows.shape[1]) * _largest(values), kind.max)
    for back, column in enumerate((-1, 0, rows.shape[1] // 2)):
        if back < len(rows):
            rows[(len(rows) - 1 - back) % 4 :: 4, column] = size
    return rows.view(values.shape)


def _ends(values: Tensor) -> Tensor:
    values[(0,) * (values.dim() - 1)] = 0
    return _large_last_row(values)


def _large_last_row(values: Tensor) -> Tensor:
    """And positive, so that it outweighs the others in a product of rows, as a last key must to be missed."""
    values[..., -1, :].abs_().mul_(_LEAST_FACTOR)
    return values


def _around_one(values: Tensor) -> Tensor:
    values -= values.mean()
    return values.mul_(_AROUND_ONE / _largest(values)).add_(1)


def _vanishes(output: Tensor) -> bool:
    if not (output.is_floating_point() and output.numel()):
        return False
    return bool((values_of(output).abs() < _VANISHED).float().mean() > _VANISHED_SHARE)


def _largest(values: Tensor) -> float:
    return float(torch.linalg.vector_norm(values, math.inf).nan_to_num(1.0, 1.0)) or 1.0


def _power_of_two(most: float) -> float:
    """It changes no value's digits."""
    return float(2.0 ** math.floor(math.log2(most)))
