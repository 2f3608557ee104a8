"""Find impls whose order depends on the timing method."""

from collections.abc import Sequence
from itertools import combinations

from kbench.records.labels import case_text
from kbench.records.results import WRONG_ELSEWHERE, group_by, has_finding
from kbench.records.schema import BARELY_PCT, Finding, Result, Run
from kbench.stats.ordering import clearly_faster
from kbench.timing.methods import method_name, noise_of, ranked_time
from kbench.units import time_text

RANK_DEPENDS_ON_METHOD = "rank-depends-on-method"


def add_rank_findings(run: Run) -> None:
    timed = [each for each in run.results if ranked_time(each) and not has_finding(each, WRONG_ELSEWHERE)]
    for results in group_by(timed, lambda each: (each.op, case_text(each.case), each.mode)).values():
        for first, second in combinations(group_by(results, lambda each: each.method).values(), 2):
            others = {each.impl: each for each in second}
            _mark(run, [(each, others[each.impl]) for each in first if each.impl in others])


def _mark(run: Run, impls: Sequence[tuple[Result, Result]]) -> None:
    """Each impl's results by two methods. The fastest come first, so that a change of the winner is what is told."""
    for (a, a_other), (b, b_other) in combinations(sorted(impls, key=lambda pair: ranked_time(pair[0]) or 0), 2):
        unmarked = [each for each in (a, b, a_other, b_other) if not has_finding(each, {RANK_DEPENDS_ON_METHOD})]
        if unmarked and _clearly_faster(run, b_other, a_other) and _clearly_faster(run, a, b):
            message = f"{_win_text(a, b)}, but {_win_text(b_other, a_other)}. Go by the method that fits your program."
            for result in unmarked:
                result.findings.append(Finding(RANK_DEPENDS_ON_METHOD, message))


def _clearly_faster(run: Run, winner: Result, loser: Result) -> bool:
    in_order = (ranked_time(winner) or 0) < (ranked_time(loser) or 0)
    return in_order and clearly_faster(winner, loser, noise_of(run.environment, winner.method), BARELY_PCT / 100)


def _win_text(winner: Result, loser: Result) -> str:
    times = " against ".join(time_text(ranked_time(each)) for each in (winner, loser))
    return f"{winner.impl} beats {loser.impl} by --method {method_name(winner.method)} ({times})"
