"""A run's results as the boards that its problems came from would count them."""

import statistics
from collections.abc import Callable, Sequence

from kbench.records.results import failed
from kbench.records.schema import Ranking, Result, Run, Score, Tally, case_text

_RULES: dict[str, Callable[[Sequence[float]], float]] = {
    "last": lambda times: times[-1],
    "mean": statistics.fmean,
    "geom": statistics.geometric_mean,
}
SPEEDUPS = (0.5, 1.0, 1.5, 2.0)
BARELY_PCT = 2


def ranked_time(result: Result) -> float | None:
    return result.mean_us if result.method and result.method.name == "leaderboard" else result.time_us


def scores(run: Run) -> list[Score]:
    if run.kind in ("test", "compare"):
        return []
    entries = dict.fromkeys((job.op, job.impl) for job in run.jobs if job.op in run.rankings)
    rows = {entry: [each for each in run.results if (each.op, each.impl) == entry] for entry in entries}
    return [_score(op, impl, run.rankings[op], results) for (op, impl), results in rows.items()]


def tallies(run: Run) -> list[Tally]:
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
        fast = {f"{least:g}": round(sum(each > least for each in speedups) / count, 4) for least in SPEEDUPS}
        share = round(len(right) / count, 4)
        barely = sum(1 < each <= 1 + BARELY_PCT / 100 for each in speedups)
        fast = {} if run.kind == "test" else fast
        found.append(Tally(impl, count, len(tried), len(right), weak, share, fast, barely))
    return found


def _score(op: str, impl: str, ranking: Ranking, results: list[Result]) -> Score:
    times = {case_text(each.case): ranked_time(each) for each in results if each.role == "benchmark"}
    needed = [times.get(case_text(case)) for case in (ranking.cases[-1:] if ranking.by == "last" else ranking.cases)]
    if any(map(failed, results)):
        return Score(op, impl, ranking.by, None, "it fails a case")
    if None in needed:
        return Score(op, impl, ranking.by, None, "not all the cases that count were timed")
    return Score(op, impl, ranking.by, round(_RULES[ranking.by](list(filter(None, needed))), 3))
