"""A foreign problem's own check is often loose. Hold what it has passed against float64 too."""

from kbench.devices.errors import is_out_of_memory
from kbench.numerics.lower_precision import lower_precision
from kbench.numerics.outcome import Outcome
from kbench.numerics.soundness import MOST_ROUNDING, sound_answer
from kbench.problems.interface import Draw
from kbench.records.schema import Finding
from kbench.worker.case_runner import CaseRunner
from kbench.worker.protocol import NO_FLOAT64


def imprecise(runner: CaseRunner, draw: Draw, outcome: Outcome) -> Finding | None:
    problem = runner.impl.problem
    call = problem.reference_call(draw) if problem.source.foreign and not runner.impl.is_reference else None
    if not call or runner.device.low_memory:
        return NO_FLOAT64 if call else None
    try:
        if not (answer := sound_answer(call)):
            return None
        verdict = answer.judge(outcome)
        del answer
        error = verdict.accuracy.max_rel_error if verdict.accuracy else None
        if not verdict.accuracy or (problem.has_checker and (error is None or error > MOST_ROUNDING)):
            return None
        # The errors of rounded inputs cancel in a long sum, and can stay within the tolerance.
        causes = [verdict.problem and f"Against float64, {verdict.problem}", lower_precision(call, outcome)]
    except Exception as failure:
        if is_out_of_memory(failure):
            return NO_FLOAT64
        raise
    message = ". ".join(
        ["passes the problem's own check, but is less precise than its reference", *filter(None, causes)]
    )
    return Finding("imprecise", f"{message}.") if any(causes) else None
