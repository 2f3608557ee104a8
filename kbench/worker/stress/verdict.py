"""A second look at a result that fails the op's own check on a stress input.

That check was made for the op's own inputs. Others may be ill-conditioned, or too large for an absolute tolerance. So
a result is wrong only if it is also well outside the derived tolerance, for any inputs within a rounding step of these.
"""

import functools
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from kbench.devices.errors import is_out_of_memory
from kbench.numerics import nested
from kbench.numerics.compare import as_real, errors
from kbench.numerics.derived import DerivedAnswer
from kbench.numerics.intermediates import intermediate_roundoff
from kbench.numerics.outcome import Outcome
from kbench.numerics.reference import outputs
from kbench.numerics.scale import magnitudes, sample
from kbench.numerics.sensitivity import Leeway
from kbench.numerics.soundness import MOST_ROUNDING, sound_answer
from kbench.numerics.tolerance import BF16_ROUNDOFF
from kbench.problems.interface import Draw, Problem
from kbench.worker.stress.inputs import Change

_LEAST_STEP = 2.0**-19
# Without room for float64, a result is wrong if this share of it is off by this share of its size.
_GROSS_SHARE = 0.05


class Answered(NamedTuple):
    problem: Problem
    draw: Draw
    outcome: Outcome


def confirmed(change: Change, stressed: Answered, usual: Answered, said: str) -> str | None:
    """What is wrong, if anything. `said` is from the op's own check, which the `usual` outcome has passed."""
    try:
        return _against_float64(change, stressed, usual, said)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
    return said if not stressed.problem.has_checker and _is_far_off(*stressed) else None


def _against_float64(change: Change, stressed: Answered, usual: Answered, said: str) -> str | None:
    # The op may allow more error than the derived tolerance does, and what it allows is no fault here either.
    factor = _times_tolerance(*usual)
    problem, draw, outcome = stressed
    if not (answer := _answer(problem, draw, change.times_tolerance * (factor or 1))):
        return None
    if factor is None:
        own = nested.replaced(answer.reference.exact, _in_result_dtypes(answer))
        return None if problem.answer(draw).judge(own, explain=False).problem or not change.finite else said
    floats = [each for each in nested.tensors(answer.call.inputs) if each.is_floating_point()]
    step = max((min(torch.finfo(each.dtype).eps / 2, BF16_ROUNDOFF) for each in floats), default=0.0)
    # A tolerance that is wider by some factor stands for a precision that is lower by as much.
    step = min(max(step, _LEAST_STEP * factor, intermediate_roundoff(answer.call)), BF16_ROUNDOFF)
    answer = replace(answer, leeway=Leeway(step, backward_error=True))
    return answer.judge(outcome if change.finite else _same_non_finite(outcome, answer, change)).problem


def _times_tolerance(problem: Problem, draw: Draw, outcome: Outcome) -> float | None:
    """How much of the derived tolerance the impl needs on the op's own inputs. None if it gives other answers."""
    answer = _answer(problem, draw, 1)
    verdict = answer and answer.judge(outcome)
    if not verdict or not verdict.problem:
        return 1.0
    accuracy = verdict.accuracy
    if not accuracy or not accuracy.tolerance_used_pct or (accuracy.max_rel_error or 0) > MOST_ROUNDING:
        return None
    return max(1.0, accuracy.tolerance_used_pct / 100)


def _answer(problem: Problem, draw: Draw, factor: float) -> DerivedAnswer | None:
    call = problem.reference_call(draw)
    dtypes = functools.partial(problem.result_dtypes, draw)
    return sound_answer(call, dtypes, factor=factor, least_size=1.0) if call else None


def _in_result_dtypes(answer: DerivedAnswer) -> list[Tensor]:
    own = nested.tensors(answer.call.own())
    return [each.to(part.expected.dtype) for each, part in zip(own, answer.parts, strict=True)]


def _same_non_finite(outcome: Outcome, answer: DerivedAnswer, change: Change) -> Outcome:
    """Whether a formula ends in NaN or in Inf depends on how it is written."""
    exact, changed = outputs(answer.reference.exact), {}
    for name, given in outputs(outcome).items():
        right = exact.get(name)
        if right is not None and given.shape == right.shape and given.is_floating_point():
            values, right = given.double(), right.double().to(given.device)
            open_ = ~right.isfinite() & ~values.isfinite() | right.isnan() & change.nan_is_open
            given = right.where(open_, values).to(given.dtype)
        changed[name] = given
    result: Outcome = nested.replaced(outcome, changed.values())
    return result


def _is_far_off(problem: Problem, draw: Draw, outcome: Outcome) -> bool:
    call = problem.reference_call(draw)
    assert call
    given = outputs(outcome)
    for name, own in outputs(call.own()).items():
        right, values = (sample(as_real(each)).cpu() for each in (own, given[name]))
        sizes = magnitudes(right)
        if (errors(values, right) > _GROSS_SHARE * (sizes + sizes.mean())).float().mean() > _GROSS_SHARE:
            return True
    return False
