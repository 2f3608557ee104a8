"""Find impls whose order depends on the timing method."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, combinations

from kbench.records.labels import case_text
from kbench.records.results import WRONG_ELSEWHERE, group_by, has_finding
from kbench.records.schema import BARELY_PCT, Finding, Result, Run
from kbench.stats.ordering import clearly_faster, log_range
from kbench.timing.methods import method_name, noise_of, ranked_time
from kbench.units import time_text

RANK_DEPENDS_ON_METHOD = "rank-depends-on-method"

_ALL_PAIRS_UP_TO = 100

_Range = tuple[float, float]


def add_rank_findings(run: Run) -> None:
    timed = [each for each in run.results if ranked_time(each) and not has_finding(each, WRONG_ELSEWHERE)]
    for results in group_by(timed, lambda each: (each.op, case_text(each.case), each.mode)).values():
        for first, second in combinations(group_by(results, lambda each: each.method).values(), 2):
            others = {each.impl: each for each in second}
            _mark(run, [(each, others[each.impl]) for each in first if each.impl in others])


def _mark(run: Run, impls: Sequence[tuple[Result, Result]]) -> None:
    """Each impl's results by two methods. The fastest come first, so that a change of the winner is what is told."""
    impls = sorted(impls, key=lambda pair: ranked_time(pair[0]) or 0)
    pairs = combinations(range(len(impls)), 2) if len(impls) <= _ALL_PAIRS_UP_TO else _likely_pairs(run, impls)
    for (a, a_other), (b, b_other) in ((impls[first], impls[second]) for first, second in pairs):
        unmarked = [each for each in (a, b, a_other, b_other) if not has_finding(each, {RANK_DEPENDS_ON_METHOD})]
        if unmarked and _clearly_faster(run, b_other, a_other) and _clearly_faster(run, a, b):
            message = f"{_win_text(a, b)}, but {_win_text(b_other, a_other)}. Go by the method that fits your program."
            for result in unmarked:
                result.findings.append(Finding(RANK_DEPENDS_ON_METHOD, message))


def _likely_pairs(run: Run, impls: Sequence[tuple[Result, Result]]) -> list[tuple[int, int]]:
    """Each impl with the winner by each method, and with the two whose order with it changes most clearly."""
    places = range(len(impls))
    winners = (0, min(places, key=lambda place: ranked_time(impls[place][1]) or 0))
    pairs = [(winner, place) for winner in winners for place in places]
    ranges = {}
    for place, results in enumerate(impls):
        one, other = (log_range(each, noise_of(run.environment, each.method), BARELY_PCT / 100) for each in results)
        if one and other:
            ranges[place] = one, other
    pairs += _strongest_rivals(ranges)
    pairs += _strongest_rivals({place: (other, one) for place, (one, other) in ranges.items()})
    return sorted({(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]})


def _strongest_rivals(ranges: dict[int, tuple[_Range, _Range]]) -> list[tuple[int, int]]:
    """For each impl: among those that beat it by the first method, the slowest by the second."""
    order = sorted(ranges, key=lambda place: ranges[place][0][1])
    highs = [ranges[place][0][1] for place in order]
    slowest = list(accumulate(order, partial(max, key=lambda place: ranges[place][1][0])))
    return [(slowest[count - 1], place) for place in order if (count := bisect_right(highs, ranges[place][0][0]))]


def _clearly_faster(run: Run, winner: Result, loser: Result) -> bool:
    in_order = (ranked_time(winner) or 0) < (ranked_time(loser) or 0)
    return in_order and clearly_faster(winner, loser, noise_of(run.environment, winner.method), BARELY_PCT / 100)


def _win_text(winner: Result, loser: Result) -> str:
    times = " against ".join(time_text(ranked_time(each)) for each in (winner, loser))
    return f"{winner.impl} beats {loser.impl} by --method {method_name(winner.method)} ({times})"
