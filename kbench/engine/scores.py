"""A run's results as GPU MODE and KernelBench would score them."""

import statistics
from collections.abc import Callable, Sequence

from kbench.records.labels import case_text
from kbench.records.results import failed, group_by, job_key
from kbench.records.schema import BARELY_PCT, ProblemSetScore, Ranking, Result, Run, Score
from kbench.timing.methods import ranked_time

_RULES: dict[str, Callable[[Sequence[float]], float]] = {
    "last": lambda times: times[-1],
    "mean": statistics.fmean,
    "geom": statistics.geometric_mean,
}
_SPEEDUPS = (0.5, 1.0, 1.5, 2.0)


def leaderboard_scores(run: Run) -> list[Score]:
    if run.kind in ("test", "compare"):
        return []
    results, ranked = group_by(run.results, job_key), (job for job in run.jobs if job.op in run.rankings)
    return [_score(job.op, job.impl, run.rankings[job.op], results.get(job_key(job), [])) for job in ranked]


def problem_set_scores(run: Run) -> list[ProblemSetScore]:
    """A problem with no solution counts against it, as in KernelBench."""
    rows = {(each.op, each.impl): each for each in run.results if each.op in run.problem_set}
    jobs = [job for job in run.jobs if job.op in run.problem_set and job.impl != run.baselines[job.op]]
    found = []
    for impl in dict.fromkeys(job.impl for job in jobs):
        tried = [job.op for job in jobs if job.impl == impl]
        right = [row for op in tried if (row := rows.get((op, impl))) and row.status == "pass"]
        pairs = [(rows.get((row.op, run.baselines[row.op])), ranked_time(row)) for row in right]
        speedups = [time / own for base, own in pairs if own and base and (time := ranked_time(base))]
        weak = sum(any(finding.code == "weak-op" for finding in row.findings) for row in right)
        count = len(run.problem_set)
        fast = {f"{least:g}": round(sum(each > least for each in speedups) / count, 4) for least in _SPEEDUPS}
        share = round(len(right) / count, 4)
        barely = sum(1 < each <= 1 + BARELY_PCT / 100 for each in speedups)
        fast = {} if run.kind == "test" else fast
        found.append(ProblemSetScore(impl, count, len(tried), len(right), weak, share, fast, barely))
    return found


def _score(op: str, impl: str, ranking: Ranking, results: list[Result]) -> Score:
    times = {case_text(each.case): ranked_time(each) for each in results if each.role == "benchmark"}
    needed = [times.get(case_text(case)) for case in (ranking.cases[-1:] if ranking.by == "last" else ranking.cases)]
    if any(map(failed, results)):
        return Score(op, impl, ranking.by, None, "it fails a case")
    if None in needed:
        return Score(op, impl, ranking.by, None, "not all the cases that count were timed")
    return Score(op, impl, ranking.by, round(_RULES[ranking.by](list(filter(None, needed))), 3))
