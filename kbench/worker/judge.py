"""Compare an impl's output with the reference, and say where it is off."""

import math
from dataclasses import dataclass

import numpy
import torch
from torch import Tensor

from kbench.records.schema import Accuracy, Finding
from kbench.text import counted
from kbench.worker.definition import Answer


@dataclass(frozen=True)
class Verdict:
    problem: str | None
    accuracy: Accuracy | None = None
    findings: tuple[Finding, ...] = ()


def judge(output: Tensor, answer: Answer, fill: float | None = None, *, explain: bool = True) -> Verdict:
    """`fill` is what the output buffer held before the call."""
    expected, findings = answer.values, []
    if expected.dim() == 0 and output.shape == (1,):
        findings.append(Finding("output-shape", "returns shape [1] where the op gives a scalar. Return `out[0]`."))
        output = output[0]
    if output.shape != expected.shape:
        return Verdict(f"returned shape {list(output.shape)}, expected {list(expected.shape)}")
    if output.dtype != answer.dtype:
        got, wanted = (str(dtype).removeprefix("torch.") for dtype in (output.dtype, answer.dtype))
        if not (_is_integer(output.dtype) and _is_integer(answer.dtype)):
            return Verdict(f"returned {got}, expected {wanted}")
        message = f"returns {got} where the op gives {wanted}. The values are right here, but may not fit elsewhere."
        findings.append(Finding("output-dtype", message))
    if expected.numel() == 0:
        return Verdict(None, Accuracy(1, 0.0, 0.0, 0.0), tuple(findings))

    error = errors(output, expected)
    # An error of 0 within a limit of 0 uses none of it; any other NaN here comes from the op's tolerance.
    used = torch.where(error == 0, 0.0, error / answer.limit).nan_to_num_(math.inf, math.inf, math.inf).abs_()
    rms = expected.double().nan_to_num(0.0, 0.0, 0.0).square().mean().sqrt()
    worst, most_used, scale = torch.stack([error.max(), used.max(), rms]).tolist()
    relative = worst / scale if scale else (math.inf if worst else 0.0)
    accuracy = Accuracy(1, _finite(worst), _finite(relative), _finite(100 * most_used))
    if most_used <= 1:
        return Verdict(None, accuracy, tuple(findings))
    return Verdict(_explain(output, answer, error, used, fill) if explain else "off", accuracy)


def errors(output: Tensor, expected: Tensor) -> Tensor:
    """Absolute errors in float64. A NaN or Inf is right only where the reference has the same."""
    if not (output.is_floating_point() or expected.is_floating_point()):
        # float64 cannot tell large integers apart.
        differs = output.long() != expected.long()
        return torch.where(differs, (output.double() - expected.double()).abs_().clamp_(min=1), 0.0)
    actual = output.double()
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    return torch.where(same, 0.0, (actual - expected).abs_().nan_to_num_(math.inf, math.inf))


def _explain(output: Tensor, answer: Answer, error: Tensor, used: Tensor, fill: float | None) -> str:
    bad = used > 1
    count = int(bad.sum())
    # With a limit of 0 every wrong element is infinitely far out, so the error itself breaks the tie.
    flat = int(torch.where(used == used.max(), error, -1.0).flatten().argmax())
    # torch's own unravel_index imports sympy, which takes seconds.
    index = tuple(map(int, numpy.unravel_index(flat, output.shape)))
    expected, actual, off, limit = (each[index].item() for each in (answer.values, output, error, answer.limit))
    worst = f"expected {expected:.10g}, got {actual:.10g} (error {off:.3g}, limit {limit:.3g})"
    if output.dim() == 0:
        parts = [f"the result is off: {worst}"]
    else:
        share = f"{count:,} of {counted(bad.numel(), 'element')} {'is' if count == 1 else 'are'} off"
        parts = [f"{share}, {_place(bad, count)}", f"Worst at {list(index)}: {worst}"]
    if fill is not None:
        untouched = int((bad & (output.isnan() if math.isnan(fill) else output == fill)).sum())
        if untouched:
            parts.append(f"{'It holds' if bad.numel() == 1 else f'{untouched:,} hold'} what the buffer held before")
    if output.is_floating_point() and (infinite := int((bad & ~output.isfinite()).sum())) and output.dim():
        parts.append(f"{infinite:,} {'is' if infinite == 1 else 'are'} NaN or Inf")
    return ". ".join(parts)


def _place(bad: Tensor, count: int) -> str:
    total, flat = bad.numel(), bad.flatten()
    if count == total:
        return "everywhere"
    names = {bad.dim() - 1: "column", bad.dim() - 2: "row"} if bad.dim() > 1 else {0: "element"}
    if bad.dim() == 4:
        names |= {0: "batch item", 1: "channel"}
    spans, words = [], []
    for dim, size in enumerate(bad.shape):
        hit = bad.movedim(dim, 0).reshape(size, -1).any(1).nonzero().flatten().tolist()
        span, description = _span(hit, size, names.get(dim, f"dimension-{dim} slice"))
        spans.append(span)
        words += [description] if description else []
    tail = f"in a tail of {counted(count, 'element')}" if bool(flat[-count:].all()) else None
    if tail and (bad.dim() == 1 or count % bad.shape[-1]):
        return tail
    return f"all in {' and '.join(words)}: [{', '.join(spans)}]" if words else "spread over the whole output"


def _span(hit: list[int], size: int, name: str) -> tuple[str, str | None]:
    first, last, count = hit[0], hit[-1], len(hit)
    step = hit[1] - first if count > 1 else 1
    if count == size:
        return ":", None
    if count == 1:
        return str(first), f"the last {name}" if first == size - 1 else f"{name} {first}"
    if hit == list(range(first, last + 1)):
        ends = f"the {'last' if last == size - 1 else 'first'} {count} {name}s"
        return f"{first}:{last + 1}", ends if first == 0 or last == size - 1 else f"{name}s {first} to {last}"
    if count > 2 and hit == list(range(first, size, step)):
        return f"{first}::{step}", f"one {name} in every {step}"
    if count <= 4:
        return str(hit), f"{name}s {', '.join(map(str, hit))}"
    return (f"{first}:{last + 1}", f"{name}s {first} to {last}") if last - first < size // 2 else (":", None)


def _is_integer(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)


def _finite(value: float) -> float | None:
    return float(f"{value:.4g}") if math.isfinite(value) else None
