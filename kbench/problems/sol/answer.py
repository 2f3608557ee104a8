"""The two harnesses' checks of an answer, and the wrong answers that a required share of elements lets through."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kbench.numerics import nested
from kbench.numerics.compare import Expected, accuracy_of, judge
from kbench.numerics.dtypes import ReferenceCall
from kbench.numerics.outcome import CheckResult, Fill, Outcome, all_passed
from kbench.numerics.pieces import pieces
from kbench.numerics.soundness import MOST_ROUNDING, sound_answer
from kbench.problems.nearer import reconsidered_in_float64
from kbench.problems.sol.definition import Definition
from kbench.problems.sol.workloads import Tolerance
from kbench.records.schema import Finding

SOL_EXECBENCH, FLASHINFER_BENCH = "SOL-ExecBench", "flashinfer-bench"
_LOW_BIT_RATIO = 0.95
_ENOUGH_CALLS_WITH_TIES = 8


def flashinfer_tolerance(definition: Definition) -> Tolerance:
    is_moe = definition.op_type == "moe" or "moe_fp8_block_scale" in definition.name
    return Tolerance(required_matched_ratio=_LOW_BIT_RATIO if is_moe else 1.0)


@dataclass
class Check:
    """How one case is judged. It lasts from call to call."""

    harness: str
    tolerance: Tolerance
    names: list[str]
    # Brings what was returned into the reference's form.
    as_outputs: Callable[[Any], Any]
    # Each look at elements that are far off runs the reference in float64, so what came of it is kept.
    imprecise: Finding | None = None
    calls_with_ties: int = 0

    def allowed(self, right: Tensor) -> Tensor:
        absolute, relative = self.tolerance.max_atol, right.abs().mul_(self.tolerance.max_rtol)
        return relative.add_(absolute) if self.harness == SOL_EXECBENCH else relative.clamp_(min=absolute)


class _Figures(NamedTuple):
    outside: float
    # Outside the tolerance, and also by more than rounding could explain.
    far_off: float
    not_finite: float
    not_finite_in_reference: float
    not_zero: float
    # All but those where both sides are -inf, if that is allowed.
    counted: float
    largest_error: float
    most_used: float
    # Of the reference's values.
    rms: float


@dataclass(frozen=True)
class SolAnswer:
    check: Check
    right: Outcome
    call: ReferenceCall | None

    def ideal(self) -> Outcome:
        return self.right

    def judge(self, outcome: Outcome, fill: Fill | None = None, *, explain: bool = True) -> CheckResult:
        try:
            outcome = Outcome(self.check.as_outputs(outcome.returned))
        except ValueError as error:
            return CheckResult(str(error))
        verdicts, far_off = [], []
        for name, given, right in zip(self.check.names, *map(nested.tensors, (outcome, self.right)), strict=True):
            about = f"{name}: " if len(self.check.names) > 1 else ""
            if given.shape != right.shape:
                return CheckResult(f"{about}returned shape {list(given.shape)}, expected {list(right.shape)}")
            if given.dtype != right.dtype:
                return CheckResult(f"{about}returned {given.dtype}, expected {right.dtype}".replace("torch.", ""))
            given = given.detach()
            figures = _figures(given, right, self.check)
            accuracy = accuracy_of(figures.largest_error, figures.rms, figures.most_used)
            if cause := _cause(figures, self.check):
                if not explain:
                    return CheckResult(about + cause, accuracy)
                held = fill(right.dtype) if fill and right.dtype != torch.bool else None
                problem = ". ".join(filter(None, [self._where(given, right, held), cause]))
                return self._second_look(outcome, CheckResult(about + problem, accuracy))
            far_off += [(about, given, right)] if figures.far_off and explain else []
            verdicts.append(CheckResult(None, accuracy))
        finding = self._imprecise(outcome, *far_off[0]) if far_off else None
        return replace(all_passed(verdicts), findings=(finding,) if finding else ())

    def _imprecise(self, outcome: Outcome, about: str, given: Tensor, right: Tensor) -> Finding | None:
        check = self.check
        if check.imprecise or check.calls_with_ties == _ENOUGH_CALLS_WITH_TIES:
            return check.imprecise
        if self._has_only_ties(outcome):
            check.calls_with_ties += 1
            return None
        share = f"{100 * (1 - check.tolerance.required_matched_ratio):.3g}%"
        message = f"passes the problem's own check only because that lets {share} of the elements be wrong"
        check.imprecise = Finding("imprecise", f"{message}. {about}{self._where(given, right, None)}.")
        return check.imprecise

    def _where(self, given: Tensor, right: Tensor, fill: float | None) -> str | None:
        allowed = self.check.allowed(right.float().nan_to_num(0.0, 0.0, 0.0))
        return judge(given, Expected(right, allowed, right.dtype), fill).problem

    def _has_only_ties(self, outcome: Outcome) -> bool:
        """As where rounding decides which expert a token goes to. Only float64 can show that."""
        try:
            answer = self.call and sound_answer(self.call)
            return bool(answer and not answer.judge(outcome).problem)
        except torch.OutOfMemoryError:
            return False

    def _second_look(self, outcome: Outcome, verdict: CheckResult) -> CheckResult:
        # A harness that rejects its own reference has another reason than rounding.
        if not self.call or self.judge(self.right, explain=False).problem:
            return verdict
        try:
            return reconsidered_in_float64(verdict, outcome, self.call, self.check.harness)
        except torch.OutOfMemoryError:
            return verdict


def _figures(given: Tensor, right: Tensor, check: Check) -> _Figures:
    """Both harnesses compare in float32, integers too."""
    if not right.numel():
        return _Figures(*[0.0] * len(_Figures._fields))
    parts = list(pieces(right.shape))
    norms = (torch.linalg.vector_norm(right[at].float().nan_to_num(0.0, 0.0, 0.0), dtype=torch.float64) for at in parts)
    rms = torch.stack(list(norms)).norm() / math.sqrt(right.numel())
    counts, peaks = [], []
    for piece in parts:
        ours, theirs = given[piece].to(right.device).float(), right[piece].float()
        if check.tolerance.allow_negative_inf:
            masked = ours.isneginf() & theirs.isneginf()
            counted = masked.numel() - masked.count_nonzero()
            ours, theirs = ours.masked_fill(masked, 0), theirs.masked_fill(masked, 0)
        else:
            counted = rms.new_full((), ours.numel())
        error, allowed = (ours - theirs).abs_(), check.allowed(theirs)
        outside = error > allowed
        far_off = outside & (error > MOST_ROUNDING * (theirs.abs() + rms))
        masks = (outside, far_off, ~ours.isfinite(), ~theirs.isfinite(), ours)
        counts.append(torch.stack([*(each.count_nonzero().double() for each in masks), counted.double()]))
        peaks.append(torch.stack([error.max(), torch.where(error == 0, 0.0, error / allowed).max()]))
    return _Figures(*torch.cat([torch.stack(counts).sum(0), torch.stack(peaks).amax(0).double(), rms[None]]).tolist())


def _cause(figures: _Figures, check: Check) -> str | None:
    tolerance, harness = check.tolerance, check.harness
    if figures.not_finite_in_reference and (figures.not_finite or harness == SOL_EXECBENCH):
        return f"The reference's own result has NaN or Inf, and {harness} rejects every result that matches it"
    if figures.not_finite:
        return f"{harness} allows no NaN or Inf"
    if harness == SOL_EXECBENCH and figures.rms and not figures.not_zero:
        return "The result is all zeros, and the reference's is not"
    if figures.outside and (matched := 1 - figures.outside / figures.counted) < tolerance.required_matched_ratio:
        needed = f"{100 * tolerance.required_matched_ratio:g}%"
        return f"{harness} requires {needed} within its tolerance, and {math.floor(1e4 * matched) / 100:g}% are"
    if tolerance.max_error_cap is not None and figures.largest_error > tolerance.max_error_cap:
        return f"The largest error, {figures.largest_error:.3g}, is above max_error_cap, {tolerance.max_error_cap:g}"
    return None
