"""A run's results as GPU MODE and KernelBench would score them."""

import math
import statistics
from collections.abc import Callable, Collection, Sequence
from functools import partial

from kbench.records.labels import case_text
from kbench.records.results import IMPL_WARNINGS, JobKey, failed, group_by, has_finding, job_key
from kbench.records.schema import BARELY_PCT, Job, ProblemSetScore, Ranking, Result, Run, Score
from kbench.timing.methods import ranked_time

_RULES: dict[str, Callable[[Sequence[float]], float]] = {
    "last": lambda times: times[-1],
    "mean": statistics.fmean,
    "geom": statistics.geometric_mean,
}
_SPEEDUPS = (0.5, 1.0, 1.5, 2.0)
_REJECTED_BY_KERNELBENCH = ("tf32-reference", "closer-than-reference")


def leaderboard_scores(run: Run) -> list[Score]:
    if run.kind in ("test", "compare"):
        return []
    results, ranked = group_by(run.results, job_key), (job for job in run.jobs if job.op in run.rankings)
    return [_score(job, run.rankings[job.op], results.get(job_key(job), [])) for job in ranked]


def problem_set_scores(run: Run) -> list[ProblemSetScore]:
    """A problem with no solution counts against it, as in KernelBench."""
    problems = set(run.problem_set)
    rows = group_by((each for each in run.results if each.op in problems), job_key)
    jobs = [job for job in run.jobs if job.op in problems and job.impl != run.baselines[job.op]]
    entries = group_by(jobs, lambda job: (job.impl, job.method, job.mode))
    return [_problem_set_score(run, tried, rows) for tried in entries.values()]


def _problem_set_score(run: Run, tried: list[Job], rows: dict[JobKey, list[Result]]) -> ProblemSetScore:
    """A solution is right if it passes every case. Its speed-up is the geometric mean over them."""
    given = ((job, rows.get(job_key(job), [])) for job in tried)
    right = [own for job, own in given if len(own) >= len(job.cases) and {row.status for row in own} == {"pass"}]
    count = len(run.problem_set)

    def speedup(row: Result) -> float | None:
        bases = rows.get((row.op, run.baselines[row.op], row.method, row.mode), [])
        time, own = next((ranked_time(each) for each in bases if each.case == row.case), None), ranked_time(row)
        return time / own if time and own else None

    def speedups(solutions: list[list[Result]]) -> list[float]:
        ratios = ((own, list(filter(None, map(speedup, own)))) for own in solutions)
        return [math.prod(one ** (1 / len(own)) for one in each) for own, each in ratios if len(each) == len(own)]

    def finds(own: list[Result], codes: Collection[str]) -> bool:
        return any(has_finding(row, codes) for row in own)

    def fast_p(results: list[list[Result]]) -> dict[str, float]:
        ratios, wanted = speedups(results), () if run.kind == "test" else _SPEEDUPS
        return {f"{least:g}": round(sum(each > least for each in ratios) / count, 4) for least in wanted}

    unwarned = [own for own in right if not finds(own, IMPL_WARNINGS)]
    return ProblemSetScore(
        impl=tried[0].impl,
        problems=count,
        solutions=len(tried),
        correct=len(right),
        weakly_checked=sum(finds(own, {"weak-op"}) for own in right),
        correct_share=round(len(right) / count, 4),
        fast_p=fast_p(right),
        barely_faster=sum(1 < each <= 1 + BARELY_PCT / 100 for each in speedups(right)),
        rejected_by_kernelbench=sum(finds(own, _REJECTED_BY_KERNELBENCH) for own in right),
        with_warning=len(right) - len(unwarned),
        fast_p_without_warnings=fast_p(unwarned),
        method=tried[0].method,
        mode=tried[0].mode,
    )


def _score(job: Job, ranking: Ranking, results: list[Result]) -> Score:
    score = partial(Score, job.op, job.impl, ranking.by, method=job.method, mode=job.mode)
    times = {case_text(each.case): ranked_time(each) for each in results if each.role == "benchmark"}
    needed = [times.get(case_text(case)) for case in (ranking.cases[-1:] if ranking.by == "last" else ranking.cases)]
    if any(map(failed, results)):
        return score(None, "it fails a case")
    if None in needed:
        return score(None, "not all the cases that count were timed")
    return score(round(_RULES[ranking.by](list(filter(None, needed))), 3))
