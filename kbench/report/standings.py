"""Put an op's impls in order, for a run that has too many to show them case by case."""

import math
import statistics
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import msgspec

from kbench.records.labels import case_text
from kbench.records.results import IMPL_WARNINGS, WRONG_ELSEWHERE, failed, group_by, job_key
from kbench.records.schema import Result, Run
from kbench.timing.methods import ranked_time

# An op with more impls than this is shown as a ranking.
MANY_IMPLS = 20
# A ranking of up to this many is shown whole. A longer one is cut to the first MANY_IMPLS.
_WHOLE = 50
# A picture has this many colours.
_DRAWN = 8


@dataclass(frozen=True)
class Standing:
    """One impl on all the cases of an op, by one method and in one mode."""

    impl: str
    results: list[Result]
    # Its first failure, or else a correctness warning, or else skipped, incomplete or pass.
    status: str
    # By the text of each case that has one.
    times_us: dict[str, float]
    # The geometric mean, if it has a time for every case that any impl has one for.
    time_us: float | None
    # What GPU MODE ranks it by.
    score_us: float | None
    # Not known to give wrong answers. A case that is too large for every impl says nothing against it.
    right: bool


def crowded_ops(names: Iterable[tuple[str, str]], most: int = MANY_IMPLS) -> set[str]:
    """Among these pairs of an op and an impl."""
    return {op for op, pairs in group_by(set(names), lambda pair: pair[0]).items() if len(pairs) > most}


def standings(run: Run, results: Sequence[Result]) -> list[Standing]:
    """Of one op, method and mode. The right ones come first, and the fastest first among those."""
    timed = {case_text(each.case) for each in results if _time(each)}
    op = results[0].op
    scores = {(op, each.impl, each.method, each.mode): each.time_us for each in run.scores if each.op == op}
    planned = {job_key(job): len(job.cases) for job in run.jobs if job.op == op and not run.complete}
    found = [
        _standing(own, timed, scores.get(job_key(own[0])), planned.get(job_key(own[0]), 0))
        for own in group_by(results, lambda each: each.impl).values()
    ]
    return sorted(found, key=_place)


def listed_standings(ranked: Sequence[Standing], baseline: str) -> list[Standing]:
    return [
        each
        for place, each in enumerate(ranked)
        if len(ranked) <= _WHOLE or place < MANY_IMPLS or each.impl == baseline
    ]


def with_leaders_only(run: Run) -> Run:
    """For pictures. Where a ranking is not whole, the baseline stays and the first few."""
    crowded, kept = crowded_ops(((each.op, each.impl) for each in run.results), _WHOLE), set()
    for (op, *_), results in group_by(run.results, lambda each: (each.op, each.method, each.mode)).items():
        if op in crowded:
            kept |= {(op, each.impl) for each in standings(run, results)[: _DRAWN - 1]}
            kept.add((op, run.baselines.get(op, "torch")))
    results = [each for each in run.results if each.op not in crowded or (each.op, each.impl) in kept]
    return msgspec.structs.replace(run, results=results)


def _standing(results: list[Result], timed: Collection[str], score_us: float | None, planned: int) -> Standing:
    times_us = {case_text(each.case): time_us for each in results if (time_us := _time(each))}
    failures = list(filter(failed, results))
    faults = [
        each
        for each in failures
        if each.status not in ("oom", "timeout") or each.role == "test" or not timed or case_text(each.case) in timed
    ]
    codes = {finding.code for each in results for finding in each.findings}
    statuses = [
        *(each.status for each in faults),
        *sorted(codes & IMPL_WARNINGS, key=lambda code: (code not in WRONG_ELSEWHERE, code)),
        *(each.status for each in failures),
        *(each.status for each in results if each.status == "skipped"),
        "incomplete" if len(times_us) < len(timed) or len(results) < planned else "pass",
    ]
    time_us = statistics.geometric_mean(times_us.values()) if timed and len(times_us) == len(timed) else None
    right = not faults and not codes & WRONG_ELSEWHERE and any(each.status == "pass" for each in results)
    return Standing(results[0].impl, results, statuses[0], times_us, time_us, score_us, right)


def _time(result: Result) -> float | None:
    time_us = ranked_time(result) if result.role == "benchmark" else None
    return time_us if time_us and time_us > 0 else None


def _place(each: Standing) -> tuple[bool, float, float, bool, str]:
    return not each.right, each.score_us or math.inf, each.time_us or math.inf, each.status != "pass", each.status
