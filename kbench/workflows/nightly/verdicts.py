"""A nightly run, its baseline and the nightly runs before it in; a verdict for each row out."""

import math
from dataclasses import dataclass, replace

import msgspec

from kbench.records.baseline import Baseline, load_baseline
from kbench.records.comparison import Comparison, Row, Verdict
from kbench.records.labels import case_text
from kbench.records.results import is_red
from kbench.records.schema import FORWARD, Result, RowKey, Run, environment_of, row_key
from kbench.records.store import Entries
from kbench.text import Notice, counted
from kbench.timing.methods import impl_labels
from kbench.units import time_text
from kbench.workflows.compare.differences import (
    commit_difference,
    damaged_times,
    environment_differences,
    obstacles,
    other_differences,
)
from kbench.workflows.compare.matching import Match, match
from kbench.workflows.compare.verdicts import Criteria, by_status, log_to_percent, verdict_counts, worst_first
from kbench.workflows.nightly.margin import Point, assess, edited, point
from kbench.workflows.nightly.stored import recent_runs

RECENT_RUNS = 30
DEFAULT_THRESHOLD_PCT = 2.0


@dataclass(frozen=True)
class Past:
    baseline: Baseline
    # Each row's recent nightly runs, oldest first.
    points: dict[tuple[RowKey, str | None], list[Point]]
    runs: int


@dataclass(frozen=True)
class Judgement:
    comparison: Comparison
    verdicts: list[tuple[Result, Verdict]]
    # The results that more processes could still show to be slower.
    to_remeasure: list[Result]


def load_past(run: Run, entries: Entries, warn: Notice) -> Past:
    """A verdict from before its row was accepted no longer counts."""
    baseline, earlier = load_baseline(entries, run.environment.device), recent_runs(entries, run, RECENT_RUNS, warn)
    points: dict[tuple[RowKey, str | None], list[Point]] = {}
    since = {key: (source.started or "") for key, (_, source) in baseline.rows.items()}
    for old in earlier:
        for result in old.results:
            key, found = row_key(result), point(result, environment_of(old, result))
            if found and key in since:
                if (old.started or "") < since[key]:
                    found = replace(found, verdict=None)
                points.setdefault((key, result.op_hash), []).append(found)
    return Past(baseline, points, len(earlier))


def judge_nightly(run: Run, past: Past) -> Judgement:
    measured = {(job.op, job.method, job.mode) for job in run.jobs}
    gone, modes = run.whole_ops.keys() - {job.op for job in run.jobs}, {job.mode for job in run.jobs} or {FORWARD}
    keys = [key for key in past.baseline.rows if (key[0], *key[3:]) in measured or (key[0] in gone and key[4] in modes)]
    base = past.baseline.as_run(keys) if keys else msgspec.structs.replace(run, results=[], jobs=[])
    matches = [each for each in match(base, run) if each.b or each.asked]
    shown = [each for each in matches if each.ran]
    timed = {id(each): found for each in shown if (found := _points(run, each, past))}
    edited_rows = sum(edited(now, (recent or [old])[-1]) for now, old, recent in timed.values())

    rows, verdicts, to_remeasure = [], [], []
    for each in shown:
        hindering = obstacles(base, run, each.a, each.b) + damaged_times(base, run, each.a, each.b)
        row = by_status(each, hindering, Criteria(strict=run.settings.strict))
        rows.append(row)
        if each.b is None and not run.complete:
            row.verdict, row.fails, row.notes = "inconclusive", False, ["the run ended before its turn"]
        elif each.b is None:
            row.notes = ["passed in the baseline, and is gone"]
        row.a_us, row.b_us = (result.time_us if result else None for result in (each.a, each.b))
        if each.a and each.b and row.verdict == "inconclusive" and id(each) in timed:
            to_remeasure += [each.b] if _decide(row, run, each.b, timed[id(each)], edited_rows) else []
            row.notes += _reasons(run, each.b, past) if row.verdict in ("slower", "faster", "inconclusive") else []
        verdicts += [(each.b, row.verdict)] if each.b else []

    logs = [math.log1p(row.change_pct / 100) for row in rows if row.change_pct is not None and row.change_pct > -100]
    differences = environment_differences(base.environment, run.environment)
    comparison = Comparison(
        a=base.id if keys else "none",
        b=run.id,
        live=False,
        device=run.environment.device,
        threshold_pct=_threshold_pct(run, "", ""),
        differences=[*differences, *commit_difference(base.environment, run.environment)],
        basis=f"Margins are from {counted(past.runs, 'earlier nightly run')}." if timed else "",
        counts=verdict_counts(rows),
        skipped_in_both=len(matches) - len(shown),
        geomean_change_pct=log_to_percent(sum(logs) / len(logs)) if logs else None,
        rows=sorted(rows, key=worst_first),
    )
    return Judgement(comparison, verdicts, to_remeasure)


def conclude(run: Run, entries: Entries, notice: Notice) -> Comparison:
    """Judge the run, and write the verdicts into it. Only a complete one adds to the baseline."""
    assert run.night
    past = load_past(run, entries, notice)
    if run.night.everything:
        present = {job.op for job in run.jobs} | run.whole_ops.keys()
        for result, _ in past.baseline.rows.values():
            if result.op not in present:
                run.whole_ops.setdefault(result.op, []).append(result.case)
    judgement = judge_nightly(run, past)
    run.night.exit_code = _exit_code(run, judgement.comparison)
    run.night.attention = _attention(judgement.comparison)
    if run.complete:
        for result, verdict in judgement.verdicts:
            result.verdict = verdict
        run.night.adopted = sum(each.verdict == "new" and each.role == "benchmark" for each in run.results)
        run.night.baseline = past.baseline.ids + [run.id] * bool(run.night.adopted)
    return judgement.comparison


def _threshold_pct(run: Run, op: str, impl: str) -> float:
    given = run.night.thresholds if run.night else {}
    return next((given[name] for name in (f"{op}/{impl}", op, "") if name in given), DEFAULT_THRESHOLD_PCT)


def _exit_code(run: Run, comparison: Comparison) -> int:
    counts = comparison.counts
    if any(row.fails for row in comparison.rows):
        return 1
    if counts.get("slower"):
        return 3
    answered = run.complete and any(result.time_us for result in run.results) and "incomparable" not in counts
    return 0 if answered and not (run.settings.strict and "inconclusive" in counts) else 4


def _attention(comparison: Comparison) -> list[str]:
    label = impl_labels(comparison.rows)
    return sorted(
        f"{row.verdict} {row.op}/{label(row)} {case_text(row.case)}" for row in comparison.rows if is_red(row)
    )


def _points(run: Run, each: Match, past: Past) -> tuple[Point, Point, list[Point]] | None:
    if each.b is None or (pinned := past.baseline.rows.get(row_key(each.b))) is None:
        return None
    now, old = point(each.b, environment_of(run, each.b)), point(pinned[0], environment_of(pinned[1], pinned[0]))
    recent = past.points.get((row_key(each.b), each.b.op_hash), [])[-RECENT_RUNS:]
    return (now, old, recent) if now and old else None


def _decide(row: Row, run: Run, result: Result, points: tuple[Point, Point, list[Point]], edited_rows: int) -> bool:
    """Says whether the row has to be measured again."""
    now, old, recent = points
    found = assess(now, old, recent, _threshold_pct(run, row.op, row.impl) / 100, edited_rows)
    row.verdict, row.noisy = found.verdict, found.noisy
    row.a_us, row.b_us = round(math.exp(old.level), 3), round(math.exp(old.level + found.change), 3)
    row.a_processes, row.b_processes = old.processes, now.processes
    row.change_pct, row.margin_pct = log_to_percent(found.change), log_to_percent(found.margin)
    if found.verdict == "slower":
        row.notes.append(f"measured again in {result.remeasured} new processes")
    elif found.verdict == "inconclusive":
        row.notes.append(
            "high, but not clearly; a regression if it is high in the next run too"
            if now.remeasured
            else "not confirmed"
        )
    elif recent and (before := recent[-1].level) < old.level - found.margin and now.level > before + found.margin:
        row.notes.append(f"has lost a gain that was never accepted: {time_text(math.exp(before))} in the run before")
    return found.needs_remeasuring


def _reasons(run: Run, result: Result, past: Past) -> list[str]:
    old, source = past.baseline.rows[row_key(result)]
    environment = environment_differences(environment_of(source, old), environment_of(run, result))
    return other_differences(old, result, environment)
