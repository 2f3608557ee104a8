"""A foreign problem compares with its reference in the inputs' own dtypes, and so may reject a better answer."""

from dataclasses import replace

from torch import Tensor

from kbench.numerics import nested
from kbench.numerics.compare import as_real, errors
from kbench.numerics.derived import DerivedAnswer
from kbench.numerics.dtypes import ReferenceCall
from kbench.numerics.outcome import CheckResult, Outcome
from kbench.numerics.reference import outputs
from kbench.numerics.scale import rms
from kbench.numerics.soundness import sound_answer
from kbench.records.schema import Finding

# Two answers that are equally good differ in their errors by chance.
_CLEARLY_NEARER = 0.7

_ONLY_ROUNDING = (
    "Against float64 it is about as accurate as the reference, so the difference is rounding, which the problem's own "
    "tolerance does not allow"
)


def reconsidered_in_float64(verdict: CheckResult, outcome: Outcome, call: ReferenceCall, harness: str) -> CheckResult:
    """For an outcome that the harness's own tolerance has rejected."""
    answer = sound_answer(call)
    if not answer or (in_float64 := answer.judge(outcome)).problem:
        return verdict
    if finding := closer_than_reference(answer, outcome, harness):
        return replace(in_float64, findings=(*in_float64.findings, finding))
    return replace(verdict, problem=f"{verdict.problem}. {_ONLY_ROUNDING}")


def closer_than_reference(answer: DerivedAnswer, outcome: Outcome, harness: str) -> Finding | None:
    """For an outcome that is within the derived tolerance."""
    exact, given = outputs(answer.reference.exact), outputs(outcome)
    ours = sum(_squared_error(given[name], right) for name, right in exact.items())
    theirs = sum(map(_squared_error, nested.tensors(answer.call.own()), exact.values()))
    if not ours < _CLEARLY_NEARER**2 * theirs:
        return None
    times = f"{(theirs / ours) ** 0.5:.2g} times " if theirs < 1e4 * ours else "far "
    message = f"is {times}nearer to float64 than the reference is, and fails the problem's own check only for that."
    return Finding("closer-than-reference", f"{message} {harness} itself will reject it.")


def _squared_error(values: Tensor, exact: Tensor) -> float:
    values, exact = as_real(values.reshape(exact.shape).to(exact.device)), as_real(exact)
    return float((rms(errors(values, exact)) / rms(exact)).nan_to_num(0.0, 1.0).square())
