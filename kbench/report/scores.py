"""A GPU MODE score and KernelBench's shares, as notes under a table."""

from kbench.records.schema import BARELY_PCT, ProblemSetScore, Run, Score
from kbench.text import counted
from kbench.timing.leaderboard import LEADERBOARD
from kbench.units import time_text

_RULES = {"last": "its last benchmark", "mean": "the mean of its benchmarks", "geom": "its benchmarks' geometric mean"}


def score_text(score: Score, run: Run) -> str:
    if score.time_us is None:
        return f"none, since {score.problem}."
    as_there = any(job.method.name == LEADERBOARD.name for job in run.jobs)
    hint = "" if as_there else " With --method leaderboard the calls are timed as in GPU MODE's pmpp_v2 set."
    return f"{time_text(score.time_us)}. {rule_text(score.ranking_by).capitalize()}.{hint}"


def rule_text(rule: str) -> str:
    return f"the leaderboard ranks by {_RULES[rule]}"


def problem_set_text(score: ProblemSetScore, baseline: str = "Model") -> str:
    lines = [f"{score.correct} of {counted(score.problems, 'problem')} correct ({score.correct_share:.0%})."]
    if missing := score.problems - score.solutions:
        lines[0] += f" {missing} without a solution {'counts' if missing == 1 else 'count'} as failed."
    if score.weakly_checked:
        lines[0] += f" {score.weakly_checked} passed only a weak check."
    if score.rejected_by_kernelbench:
        lines.append(
            f"{'KernelBench' if baseline == 'Model' else 'The benchmark'} itself would reject "
            f"{score.rejected_by_kernelbench} of the correct, for the rounding error of its own {baseline} "
            "(tf32-reference or closer-than-reference)."
        )
    if score.fast_p:
        lines.append(f"{_fast_p_text(score.fast_p)}.")
        lines.append(f"fast_p is the share that is correct and more than p times as fast as {baseline}.")
    if score.barely_faster:
        counts = counted(score.barely_faster, "solution")
        lines.append(f"fast_1 includes {counts} within {BARELY_PCT}% of {baseline}'s speed, which can be chance.")
    if score.with_warning:
        has, them = ("has", "it") if score.with_warning == 1 else ("have", "them")
        rest = [f"{score.correct - score.with_warning} correct", _fast_p_text(score.fast_p_without_warnings)]
        lines.append(
            f"{score.with_warning} of the correct {has} a correctness warning. "
            f"Without {them}: {', '.join(filter(None, rest))}."
        )
    return "\n".join(lines)


def _fast_p_text(shares: dict[str, float]) -> str:
    return ", ".join(f"fast_{least} {share:.0%}" for least, share in shares.items())
