"""Compare one output with the reference, and say where it is off."""

import math
from dataclasses import dataclass

import numpy
import torch
from torch import Tensor

from kbench.numerics import nested
from kbench.numerics.dtypes import is_integer
from kbench.numerics.outcome import CheckResult
from kbench.numerics.pieces import Piece, pieces
from kbench.records.schema import Accuracy, Finding
from kbench.text import counted

# For so few, three copies to the host take less time than launching the two dozen kernels of a comparison.
_ON_HOST_ELEMENTS = 4096
# Up to this share of the tolerance, and from this sum of squares on, rounding to fp32 cannot change a verdict.
_PLAINLY_WITHIN = 0.99
_LEAST_SQUARES = 1e-20

# For each piece: the largest error, the largest share of the tolerance, and the sum of the values' squares.
_Figures = list[list[float]]


@dataclass(frozen=True)
class Expected:
    """The reference's values, and the dtype to return. An element may be off by tolerance + relative × |value|."""

    values: Tensor
    tolerance: Tensor | float
    dtype: torch.dtype
    relative: float = 0.0


def judge(
    output: Tensor, expected: Expected, fill: float | None = None, *, explain: bool = True, values: bool = True
) -> CheckResult:
    """`fill` is what the output buffer held before the call. Without `values` only the shape and dtype count."""
    shape, findings = expected.values.shape, []
    if not shape and output.shape == (1,):
        findings.append(Finding("output-shape", "returns shape [1] where the op gives a scalar. Return `out[0]`."))
        output = output[0]
    if output.shape != shape:
        return CheckResult(f"returned shape {list(output.shape)}, expected {list(shape)}")
    if output.dtype != expected.dtype:
        got, wanted = (str(dtype).removeprefix("torch.") for dtype in (output.dtype, expected.dtype))
        if not (is_integer(output.dtype) and is_integer(expected.dtype)):
            return CheckResult(f"returned {got}, expected {wanted}")
        message = f"returns {got} where the op gives {wanted}. The values are right here, but may not fit elsewhere."
        findings.append(Finding("output-dtype", message))
    if not values:
        return CheckResult(None, Accuracy(1, None, None, None), tuple(findings))
    if output.numel() == 0:
        return CheckResult(None, Accuracy(1, 0.0, 0.0, 0.0), tuple(findings))

    if output.numel() <= _ON_HOST_ELEMENTS:
        output, expected = output.cpu(), nested.mapped(expected, Tensor.cpu)
    output, expected = as_real(output), _spread_out(expected)
    parts = list(pieces(output.shape))
    largest, shares, sums = _figures_if_plainly_right(output, expected, parts) or _figures(output, expected, parts)
    worst, most_used, scale = max(largest), max(shares), math.sqrt(sum(sums) / output.numel())
    accuracy = accuracy_of(worst, scale, most_used)
    if most_used <= 1:
        return CheckResult(None, accuracy, tuple(findings))
    return CheckResult(_explain(output, expected, parts[shares.index(most_used)], fill) if explain else "off", accuracy)


def accuracy_of(largest_error: float, reference_rms: float, share_of_tolerance: float) -> Accuracy:
    """Of one call."""
    relative = largest_error / reference_rms if reference_rms else (math.inf if largest_error else 0.0)
    return Accuracy(1, _finite(largest_error), _finite(relative), _finite(100 * share_of_tolerance))


def errors(output: Tensor, expected: Tensor) -> Tensor:
    """Absolute errors in float64. A NaN or Inf is right only where the reference has the same."""
    if not (output.is_floating_point() or expected.is_floating_point()):
        # float64 cannot tell large integers apart.
        differs = output.long() != expected.long()
        return torch.where(differs, (output.double() - expected.double()).abs_().clamp_(min=1), 0.0)
    actual, expected = output.double(), expected.double()
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    return torch.where(same, 0.0, (actual - expected).abs_().nan_to_num_(math.inf, math.inf))


def off_elements(output: Tensor, expected: Expected) -> Tensor:
    """A mask of the elements that are outside the tolerance."""
    output, expected = as_real(output.reshape(expected.values.shape)), _spread_out(expected)
    off = torch.empty(output.shape, dtype=torch.bool, device=expected.values.device)
    for piece in pieces(output.shape):
        off[piece] = _compared(output, expected, piece)[1] > 1
    return off


def as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _spread_out(expected: Expected) -> Expected:
    """With real values, and a tolerance of their shape."""
    values = as_real(expected.values)
    tolerance = expected.tolerance
    if not isinstance(tolerance, Tensor):
        tolerance = torch.full((), tolerance, dtype=torch.float64, device=values.device)
    tolerance = tolerance.to(values.device)
    tolerance = tolerance.unsqueeze(-1) if 0 < tolerance.dim() < values.dim() else tolerance
    return Expected(values, tolerance.expand_as(values), expected.dtype, expected.relative)


def _figures(output: Tensor, expected: Expected, parts: list[Piece]) -> _Figures:
    figures = []
    for piece in parts:
        error, used, _ = _compared(output, expected, piece)
        squares = expected.values[piece].double().nan_to_num(0.0, 0.0, 0.0).square_().sum()
        figures.append(torch.stack([error.max(), used.max(), squares]))
        del error, used
    found: _Figures = torch.stack(figures).T.tolist()
    return found


def _figures_if_plainly_right(output: Tensor, expected: Expected, parts: list[Piece]) -> _Figures | None:
    """Nearly every output is finite and well within its tolerance. That takes a fifth of the work to see."""
    assert isinstance(expected.tolerance, Tensor)
    if not all(each.is_floating_point() and each.element_size() > 1 for each in (output, expected.values)):
        return None
    dtype, figures = torch.promote_types(torch.promote_types(output.dtype, expected.values.dtype), torch.float32), []
    for piece in parts:
        values, tolerance = expected.values[piece].to(dtype), expected.tolerance[piece]
        error = torch.sub(output[piece].to(values.device), values).abs_()
        largest = error.max()
        if expected.relative:
            tolerance = values.abs().mul_(expected.relative).add_(tolerance)
        figures.append(torch.stack([largest, error.div_(tolerance).abs_().max(), (values * values).sum()]))
        del error, tolerance
    found: _Figures = torch.stack(figures).T.tolist()
    # No error within no tolerance gives NaN, as any value that is not finite does. NaN fails each comparison.
    found[1] = [share if error else 0.0 for error, share in zip(*found[:2], strict=True)]
    in_range = _LEAST_SQUARES < sum(found[2]) < math.inf and sum(found[0]) < math.inf
    return found if in_range and all(share < _PLAINLY_WITHIN for share in found[1]) else None


def _compared(output: Tensor, expected: Expected, piece: Piece) -> tuple[Tensor, Tensor, Tensor]:
    """Each element's error, the share of its tolerance that this uses, and that tolerance."""
    assert isinstance(expected.tolerance, Tensor)
    values, tolerance = expected.values[piece], expected.tolerance[piece]
    if expected.relative:
        tolerance = values.double().nan_to_num(0.0, 0.0, 0.0).abs_().mul_(expected.relative).add_(tolerance)
    error = errors(output[piece].to(values.device), values)
    # An error of 0 within a tolerance of 0 uses none of it; any other NaN here comes from the op's tolerance().
    return (
        error,
        torch.where(error == 0, 0.0, error / tolerance).nan_to_num_(math.inf, math.inf, math.inf).abs_(),
        tolerance,
    )


def _explain(output: Tensor, expected: Expected, worst_piece: Piece, fill: float | None) -> str:
    bad, untouched, infinite = torch.empty_like(output, dtype=torch.bool, memory_format=torch.contiguous_format), 0, 0
    for piece in pieces(output.shape):
        bad[piece] = off = _compared(output, expected, piece)[1] > 1
        actual = output[piece].to(off.device).double()
        infinite += int((off & ~actual.isfinite()).sum())
        if fill is not None:
            untouched += int((off & (actual.isnan() if math.isnan(fill) else actual == float(fill))).sum())
    count = int(bad.count_nonzero())
    index, worst = _worst(output, expected, worst_piece)
    if output.dim() == 0:
        parts = [f"the result is off: {worst}"]
    else:
        share = f"{count:,} of {counted(bad.numel(), 'element')} {'is' if count == 1 else 'are'} off"
        parts = [f"{share}, {_place(bad, count)}", f"Worst at {index}: {worst}"]
    if untouched:
        parts.append(f"{'It holds' if bad.numel() == 1 else f'{untouched:,} hold'} what the buffer held before")
    if infinite and output.dim():
        parts.append(f"{infinite:,} {'is' if infinite == 1 else 'are'} NaN or Inf")
    return ". ".join(parts)


def _worst(output: Tensor, expected: Expected, piece: Piece) -> tuple[list[int], str]:
    error, used, tolerance = _compared(output, expected, piece)
    # With a tolerance of 0 every wrong element is infinitely far out, so the error itself breaks the tie.
    flat = int(torch.where(used == used.max(), error, -1.0).flatten().argmax())
    # torch's own unravel_index imports sympy, which takes seconds.
    within = tuple(map(int, numpy.unravel_index(flat, error.shape)))
    right, actual, off, allowed = (
        each[within].item() for each in (expected.values[piece], output[piece], error, tolerance)
    )
    index = [place + (piece[dim].start if dim < len(piece) else 0) for dim, place in enumerate(within)]
    return index, f"expected {right:.10g}, got {actual:.10g} (error {off:.3g}, tolerance {allowed:.3g})"


def _place(bad: Tensor, count: int) -> str:
    total, flat = bad.numel(), bad.flatten()
    if count == total:
        return "everywhere"
    names = {bad.dim() - 1: "column", bad.dim() - 2: "row"} if bad.dim() > 1 else {0: "element"}
    if bad.dim() == 4:
        names |= {0: "batch item", 1: "channel"}
    spans, words = [], []
    for dim, size in enumerate(bad.shape):
        hit = bad.movedim(dim, 0).reshape(size, -1).any(1)
        span, description = _span(hit, names.get(dim, f"dimension-{dim} slice"))
        spans.append(span)
        words += [description] if description else []
    tail = f"in a tail of {counted(count, 'element')}" if bool(flat[-count:].all()) else None
    if tail and (bad.dim() == 1 or count % bad.shape[-1]):
        return tail
    return f"all in {' and '.join(words)}: [{', '.join(spans)}]" if words else "spread over the whole output"


def _span(hit: Tensor, name: str) -> tuple[str, str | None]:
    """`hit` stays a mask: a Python list of a long vector's indices takes minutes and gigabytes."""
    size, count = len(hit), int(hit.count_nonzero())
    if count == size:
        return ":", None
    first, last = _first(hit), size - 1 - _first(hit.flip(0))
    if count == 1:
        return str(first), f"the last {name}" if first == size - 1 else f"{name} {first}"
    if count == last + 1 - first:
        ends = f"the {'last' if last == size - 1 else 'first'} {count} {name}s"
        return f"{first}:{last + 1}", ends if first == 0 or last == size - 1 else f"{name}s {first} to {last}"
    step = 1 + _first(hit[first + 1 :])
    if 2 < count == len(range(first, size, step)) and hit[first::step].all():
        return f"{first}::{step}", f"one {name} in every {step}"
    if count <= 4:
        places = hit.nonzero().flatten().tolist()
        return str(places), f"{name}s {', '.join(map(str, places))}"
    return (f"{first}:{last + 1}", f"{name}s {first} to {last}") if last - first < size // 2 else (":", None)


def _first(mask: Tensor) -> int:
    return int(mask.view(torch.uint8).argmax())


def _finite(value: float) -> float | None:
    return float(f"{value:.4g}") if math.isfinite(value) else None
