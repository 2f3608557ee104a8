"""A run's results as GPU MODE and KernelBench would score them."""

import statistics
from collections.abc import Callable, Sequence
from functools import partial

from kbench.records.labels import case_text
from kbench.records.results import ABOUT_THE_OP, CORRECTNESS_WARNINGS, JobKey, failed, group_by, has_finding, job_key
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
    rows = {job_key(each): each for each in run.results if each.op in problems}
    jobs = [job for job in run.jobs if job.op in problems and job.impl != run.baselines[job.op]]
    entries = group_by(jobs, lambda job: (job.impl, job.method, job.mode))
    return [_problem_set_score(run, tried, rows) for tried in entries.values()]


def _problem_set_score(run: Run, tried: list[Job], rows: dict[JobKey, Result]) -> ProblemSetScore:
    right = [row for job in tried if (row := rows.get(job_key(job))) and row.status == "pass"]
    count = len(run.problem_set)

    def speedups(results: list[Result]) -> list[float]:
        pairs = [(rows.get((row.op, run.baselines[row.op], row.method, row.mode)), ranked_time(row)) for row in results]
        return [time / own for base, own in pairs if own and base and (time := ranked_time(base))]

    def fast_p(results: list[Result]) -> dict[str, float]:
        ratios, wanted = speedups(results), () if run.kind == "test" else _SPEEDUPS
        return {f"{least:g}": round(sum(each > least for each in ratios) / count, 4) for least in wanted}

    unwarned = [row for row in right if not has_finding(row, CORRECTNESS_WARNINGS - ABOUT_THE_OP)]
    return ProblemSetScore(
        impl=tried[0].impl,
        problems=count,
        solutions=len(tried),
        correct=len(right),
        weakly_checked=sum(has_finding(row, {"weak-op"}) for row in right),
        correct_share=round(len(right) / count, 4),
        fast_p=fast_p(right),
        barely_faster=sum(1 < each <= 1 + BARELY_PCT / 100 for each in speedups(right)),
        rejected_by_kernelbench=sum(has_finding(row, _REJECTED_BY_KERNELBENCH) for row in right),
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
