"""A board's score and KernelBench's shares, as notes under a table."""

from kbench.engine.scores import BARELY_PCT
from kbench.records.schema import Run, Score, Tally
from kbench.text import counted
from kbench.units import time_text

_RULES = {"last": "its last benchmark", "mean": "the mean of its benchmarks", "geom": "its benchmarks' geometric mean"}


def score_text(score: Score, run: Run) -> str:
    if score.time_us is None:
        return f"none, since {score.problem}."
    as_board = any(job.method.name == "leaderboard" for job in run.jobs)
    hint = "" if as_board else " With --method leaderboard the calls are timed as there too."
    return f"{time_text(score.time_us)}. The board ranks by {_RULES[score.ranking_by]}.{hint}"


def tally_text(tally: Tally) -> str:
    lines = [f"{tally.correct} of {counted(tally.problems, 'problem')} correct ({tally.correct_share:.0%})."]
    if missing := tally.problems - tally.solutions:
        lines[0] += f" {missing} without a solution {'counts' if missing == 1 else 'count'} as failed."
    if tally.weakly_checked:
        lines[0] += f" {tally.weakly_checked} passed only a weak check."
    if tally.fast_p:
        lines.append(", ".join(f"fast_{least} {share:.0%}" for least, share in tally.fast_p.items()) + ".")
        lines.append("fast_p is the share that is correct and more than p times as fast as Model.")
    if tally.barely_faster:
        counts = counted(tally.barely_faster, "solution")
        lines.append(f"fast_1 includes {counts} within {BARELY_PCT}% of Model's speed, which can be chance.")
    return "\n".join(lines)
