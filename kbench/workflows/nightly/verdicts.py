"""A night, its baseline and the nights before it in; a verdict for each row out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from kbench.records.baseline import Baseline
from kbench.records.comparison import Comparison, Row, Verdict
from kbench.records.schema import Result, RowKey, Run, case_text, environment_of, row_key
from kbench.text import counted
from kbench.units import time_text
from kbench.workflows.compare import differences as explain
from kbench.workflows.compare.matching import Match, match
from kbench.workflows.compare.verdicts import Terms, by_status, percent, rank, tally
from kbench.workflows.nightly.margin import Point, assess, edited, point

RECENT_NIGHTS = 30
DEFAULT_THRESHOLD_PCT = 2.0


@dataclass(frozen=True)
class Past:
    baseline: Baseline
    # Each row's recent nights, oldest first.
    points: dict[tuple[RowKey, str | None], list[Point]]
    nights: int


@dataclass(frozen=True)
class Judgement:
    comparison: Comparison
    verdicts: list[tuple[Result, Verdict]]
    # The results that more processes could still show to be slower.
    suspects: list[Result]


def recall(baseline: Baseline, nights: Sequence[Run]) -> Past:
    """A night that was red before its row was accepted is red no more."""
    points: dict[tuple[RowKey, str | None], list[Point]] = {}
    since = {key: (run.started or "") for key, (_, run) in baseline.rows.items()}
    for run in nights:
        for result in run.results:
            key, found = row_key(result), point(result, environment_of(run, result))
            if found and key in since:
                if (run.started or "") < since[key]:
                    found = replace(found, verdict=None)
                points.setdefault((key, result.op_hash), []).append(found)
    return Past(baseline, points, len(nights))


def judge(run: Run, past: Past) -> Judgement:
    methods = {(job.op, job.method) for job in run.jobs}
    ops = {op for op, _ in methods}
    keys = [key for key in past.baseline.rows if (key[0], key[3]) in methods or key[0] in run.whole_ops.keys() - ops]
    base = past.baseline.as_run(keys) if keys else msgspec.structs.replace(run, results=[], jobs=[])
    matches = [each for each in match(base, run) if each.b or each.asked]
    shown = [each for each in matches if each.ran]
    timed = {id(each): found for each in shown if (found := _points(run, each, past))}
    edited_rows = sum(edited(tonight, (recent or [old])[-1]) for tonight, old, recent in timed.values())

    rows, verdicts, suspects = [], [], []
    for each in shown:
        row = by_status(each, explain.obstacles(base, run, each.a, each.b), Terms(strict=run.settings.strict))
        rows.append(row)
        if each.b is None and not run.complete:
            row.verdict, row.fails, row.notes = "inconclusive", False, ["the night ended before its turn"]
        elif each.b is None:
            row.notes = ["passed in the baseline, and is gone"]
        row.notes = [note.replace("B is in doubt", "in doubt") for note in row.notes]
        row.a_us, row.b_us = (result.time_us if result else None for result in (each.a, each.b))
        if each.a and each.b and row.verdict == "inconclusive" and id(each) in timed:
            suspects += [each.b] if _decide(row, run, each.b, timed[id(each)], edited_rows) else []
            row.notes += _reasons(run, each.b, past) if row.verdict in ("slower", "faster", "inconclusive") else []
        verdicts += [(each.b, row.verdict)] if each.b else []

    logs = [math.log1p(row.change_pct / 100) for row in rows if row.change_pct is not None and row.change_pct > -100]
    differences = explain.environment_differences(base.environment, run.environment)
    comparison = Comparison(
        a=base.id if keys else "none",
        b=run.id,
        live=False,
        device=run.environment.device,
        threshold_pct=threshold_pct(run, "", ""),
        differences=[*differences, *explain.commit_difference(base.environment, run.environment)],
        basis=f"Margins are from {counted(past.nights, 'earlier night')}." if timed else "",
        counts=tally(rows),
        skipped_in_both=len(matches) - len(shown),
        geomean_change_pct=percent(sum(logs) / len(logs)) if logs else None,
        rows=sorted(rows, key=rank),
    )
    return Judgement(comparison, verdicts, suspects)


def threshold_pct(run: Run, op: str, impl: str) -> float:
    given = run.night.thresholds if run.night else {}
    return next((given[name] for name in (f"{op}/{impl}", op, "") if name in given), DEFAULT_THRESHOLD_PCT)


def exit_code(run: Run, comparison: Comparison) -> int:
    counts = comparison.counts
    if any(row.fails for row in comparison.rows):
        return 1
    if counts.get("slower"):
        return 3
    answered = run.complete and any(result.time_us for result in run.results) and "incomparable" not in counts
    return 0 if answered and not (run.settings.strict and "inconclusive" in counts) else 4


def is_red(row: Row) -> bool:
    return row.fails or row.verdict in ("slower", "incomparable")


def attention(comparison: Comparison) -> list[str]:
    return sorted(f"{row.verdict} {row.op}/{row.impl} {case_text(row.case)}" for row in comparison.rows if is_red(row))


def _points(run: Run, each: Match, past: Past) -> tuple[Point, Point, list[Point]] | None:
    if each.b is None or (pinned := past.baseline.rows.get(row_key(each.b))) is None:
        return None
    tonight, old = point(each.b, environment_of(run, each.b)), point(pinned[0], environment_of(pinned[1], pinned[0]))
    recent = past.points.get((row_key(each.b), each.b.op_hash), [])[-RECENT_NIGHTS:]
    return (tonight, old, recent) if tonight and old else None


def _decide(row: Row, run: Run, result: Result, points: tuple[Point, Point, list[Point]], edited_rows: int) -> bool:
    """Says whether the row is a suspect."""
    tonight, old, recent = points
    found = assess(tonight, old, recent, threshold_pct(run, row.op, row.impl) / 100, edited_rows)
    row.verdict, row.noisy = found.verdict, found.noisy
    row.a_us, row.b_us = round(math.exp(old.level), 3), round(math.exp(old.level + found.change), 3)
    row.a_processes, row.b_processes = old.processes, tonight.processes
    row.change_pct, row.margin_pct = percent(found.change), percent(found.margin)
    if found.verdict == "slower":
        row.notes.append(f"measured again in {result.remeasured} new processes")
    elif found.verdict == "inconclusive":
        row.notes.append("high, but not clearly; red if the next night is too" if tonight.fresh else "not confirmed")
    elif recent and (before := recent[-1].level) < old.level - found.margin and tonight.level > before + found.margin:
        row.notes.append(f"has lost a gain that was never accepted: {time_text(math.exp(before))} the night before")
    return found.suspect


def _reasons(run: Run, result: Result, past: Past) -> list[str]:
    old, source = past.baseline.rows[row_key(result)]
    environment = explain.environment_differences(environment_of(source, old), environment_of(run, result))
    return explain.reasons(old, result, environment)
