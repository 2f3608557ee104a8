"""Tell whether an fp32 result's errors are those of a lower precision: the same ones that rounding to it makes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy
import torch
from torch import Tensor

from kbench.numerics import nested
from kbench.numerics.dtypes import ReferenceCall
from kbench.numerics.outcome import Outcome
from kbench.numerics.reference import outputs
from kbench.numerics.scale import sample

_LEAST_ELEMENTS = 32
_LEAST_CORRELATION = 0.45
_STANDARD_ERRORS = 4
_SIZE_RATIO = 4
_TIMES_OWN_ERROR = 8

_TF32 = (
    'tl.dot uses TF32 unless it gets input_precision="ieee", and torch\'s products and convolutions use it while '
    "torch.backends.cuda.matmul.allow_tf32 or torch.backends.cudnn.allow_tf32 is on"
)
_HALF = "a cast to it, or torch.autocast"


@dataclass(frozen=True)
class _Precision:
    name: str
    rounded: Callable[[Tensor], Tensor]
    remedy: str


def _without_bits(dropped: int, *, nearest: bool) -> Callable[[Tensor], Tensor]:
    def rounded(values: Tensor) -> Tensor:
        bits = values.float().view(torch.int32) + (nearest << dropped - 1)
        return bits.bitwise_and_(-1 << dropped).view(torch.float32).double()

    return rounded


_PRECISIONS = (
    _Precision("TF32 or fp16", _without_bits(13, nearest=True), f"{_TF32}. For fp16, look for {_HALF}"),
    # Tensor cores ignore the last bits of an fp32 value that nobody has rounded.
    _Precision("TF32", _without_bits(13, nearest=False), _TF32),
    _Precision("bf16", _without_bits(16, nearest=True), f"Look for {_HALF}"),
)


def lower_precision(call: ReferenceCall, outcome: Outcome) -> str | None:
    """A sentence that names the precision and how to turn it off, if one fits."""
    given = {name: each for name, each in outputs(outcome).items() if each.dtype == torch.float32}
    if not given or not any(each.dtype == torch.float32 for each in nested.tensors(call.inputs)):
        return None
    exact = outputs(call.exact())
    names = [name for name in given if name in exact and given[name].shape == exact[name].shape]
    if sum(given[name].numel() for name in names) < _LEAST_ELEMENTS:
        return None

    def joined(found: dict[str, Tensor]) -> Tensor:
        return torch.cat([sample(found[name].detach()).double().cpu() for name in names])

    right = joined(exact)
    del exact
    errors, own_errors = joined(given) - right, joined(outputs(call.own())) - right
    if not _size(errors) > _TIMES_OWN_ERROR * _size(own_errors):
        return None
    for precision in _PRECISIONS:
        on_rounded = joined(outputs(call.exact(_only_floats(precision.rounded))))
        if any(_alike(errors, other - right, right) for other in (on_rounded, precision.rounded(right))):
            return f"The errors are those of computing in {precision.name}. {precision.remedy}"
    return None


def _only_floats(rounded: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda each: rounded(each.detach()) if each.is_floating_point() else each


def _size(errors: Tensor) -> float:
    # torch's quantile sorts, which takes ten times as long.
    return float(numpy.quantile(errors.nan_to_num(0.0, 0.0, 0.0).abs().numpy(), 0.75))


def _alike(errors: Tensor, others: Tensor, right: Tensor) -> bool:
    if not _size(others) / _SIZE_RATIO < _size(errors) < _size(others) * _SIZE_RATIO:
        return False
    # Relative errors, whose mean the correlation leaves out: a wrong factor must not pass for truncation.
    scale = right.abs() + right.abs().nanmedian()
    relative = (torch.stack([errors, others, right]) * right.sign() / scale).nan_to_num_(0.0, 0.0, 0.0)
    shape = relative[2] / relative[2].norm()
    rest = relative[:2] - (relative[:2] @ shape)[:, None] * shape
    correlation = float(torch.cosine_similarity(rest[0] / rest[0].norm(), rest[1] / rest[1].norm(), dim=0))
    return bool(correlation > max(_LEAST_CORRELATION, _STANDARD_ERRORS / len(right) ** 0.5))
