"""Two runs in, a verdict for each row out."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from kbench.engine.ranks import RANK_DEPENDS_ON_METHOD
from kbench.records.comparison import Comparison, Row, Verdict
from kbench.records.labels import run_label
from kbench.records.results import CORRECTNESS_WARNINGS, failed
from kbench.records.schema import Method, Result, Run
from kbench.stats import intervals
from kbench.stats.intervals import Evidence
from kbench.stats.noise import Noise
from kbench.text import counted, first_line
from kbench.timing.methods import method_name, noise_of
from kbench.workflows.compare.differences import (
    commit_difference,
    damaged_times,
    environment_differences,
    memory_difference,
    obstacles,
    on_cpu_and_gpu,
    other_differences,
)
from kbench.workflows.compare.drift import Drift, row_drift, run_drift
from kbench.workflows.compare.matching import Match, match, sides_of

_ORDER: tuple[Verdict, ...] = (
    "broken",
    "slower",
    "incomparable",
    "inconclusive",
    "faster",
    "fixed",
    "new",
    "missing",
    "same",
)
_LARGEST_LOG = 50.0

# For each method. A live comparison has no drift.
_Drifts = Callable[[Method | None], Drift]


@dataclass(frozen=True)
class Criteria:
    threshold: float = 0.02
    force: bool = False
    strict: bool = False


def compare_stored(a: Run, b: Run, criteria: Criteria, history: Sequence[Run] = ()) -> Comparison:
    return _compare(a, b, criteria, functools.cache(partial(run_drift, a, b, history)), (run_label(a), run_label(b)))


def compare_live(run: Run, criteria: Criteria) -> Comparison:
    return _compare(*sides_of(run), criteria, None, run.sides or ("A", "B"))


def comparison_exit_code(comparison: Comparison, *, strict: bool) -> int:
    counts = comparison.counts
    if any(row.fails for row in comparison.rows):
        return 1
    if counts.get("slower"):
        return 3
    answered = counts.keys() & {"same", "faster", "inconclusive", "fixed"}
    return 4 if not answered or "incomparable" in counts or (strict and "inconclusive" in counts) else 0


def _compare(a: Run, b: Run, criteria: Criteria, drift: _Drifts | None, labels: tuple[str, str]) -> Comparison:
    matches = match(a, b)
    shown = [each for each in matches if each.ran]
    environment = environment_differences(a.environment, b.environment)
    noise = functools.cache(partial(noise_of, a.environment))
    forced = criteria.force and not on_cpu_and_gpu(a, b)
    rows, timed, all_obstacles = [], [], {}
    for each in shown:
        found = obstacles(a, b, each.a, each.b)
        all_obstacles.update(dict.fromkeys(found))
        excused = forced and not (each.a and each.b and each.a.mode != each.b.mode)
        row = by_status(each, ([] if excused else found) + damaged_times(a, b, each.a, each.b), criteria)
        rows.append(row)
        if (evidence := _add_times(row, each, noise(row.method), live=drift is None)) and each.a and each.b:
            timed.append(
                (row, evidence, row_drift(drift(row.method), noise(row.method), each.a, each.b) if drift else 0)
            )

    # A live table counts the rows that it set out to measure, so that every round has the same significance level.
    size = len(timed) if drift else max(len(timed), sum(len(job.cases) for job in b.jobs))
    clear = intervals.clear_rows([(evidence, own_drift) for _, evidence, own_drift in timed], size)
    for index, (row, evidence, own_drift) in enumerate(timed):
        margin = max(criteria.threshold, noise(row.method).floor_us / (row.a_us or math.inf))
        _decide(row, evidence, intervals.half_width(evidence, own_drift), margin, clear=index in clear)
    for row, each in zip(rows, shown, strict=True):
        row.notes += _what_else_differs(row, each, environment)
        findings = each.b.findings if each.b and drift is None else ()
        row.notes += [f"{found.code}: {found.message}" for found in findings if found.code == RANK_DEPENDS_ON_METHOD]

    logs = [evidence.change for _, evidence, _ in timed]
    unfinished = [f"{name} is incomplete" for name, run in (("A", a), ("B", b)) if not run.complete]
    differing = [*environment, *commit_difference(a.environment, b.environment), *all_obstacles, *unfinished]
    return Comparison(
        a=labels[0],
        b=labels[1],
        live=drift is None,
        device=b.environment.device,
        threshold_pct=round(100 * criteria.threshold, 6),
        differences=list(dict.fromkeys(differing)),
        basis=_basis(size, [row.method for row, *_ in timed], noise, drift) if timed else "",
        counts=verdict_counts(rows),
        skipped_in_both=len(matches) - len(shown),
        geomean_change_pct=log_to_percent(sum(logs) / len(logs)) if logs else None,
        rows=sorted(rows, key=worst_first),
    )


def by_status(each: Match, hindering: list[str], criteria: Criteria) -> Row:
    """All that can be said without the times. A row that passed on both sides is left inconclusive."""
    old, new = each.a, each.b
    either = new or old
    assert either
    row = Row(op=either.op, impl=either.impl, case=either.case, role=either.role, verdict="inconclusive")
    row.method, row.mode = either.method, either.mode
    row.a_status, row.a_peak_memory_bytes = (old.status, old.peak_memory_bytes) if old else (None, None)
    row.b_status, row.b_peak_memory_bytes = (new.status, new.peak_memory_bytes) if new else (None, None)
    if new and failed(new):
        row.verdict, row.fails, row.notes, row.reproduce = "broken", True, [_headline(new)], new.reproduce
    elif hindering:
        row.verdict, row.notes = "incomparable", list(hindering)
    elif new is None or new.status == "skipped":
        row.verdict, row.fails = "missing", row.a_status == "pass" and (each.asked or new is not None)
        row.notes = [_headline(new) if new else "absent from B" if each.asked else "B never asked for it"]
    elif old is None or old.status == "skipped":
        row.verdict = "new"
    elif failed(old):
        row.verdict = "fixed"
    warnings = [finding.code for finding in (new.findings if new else ()) if finding.code in CORRECTNESS_WARNINGS]
    if warnings:
        row.notes.append(f"correctness warning: {', '.join(warnings)}")
        row.fails |= criteria.strict
    return row


def _add_times(row: Row, each: Match, noise: Noise, *, live: bool) -> Evidence | None:
    """Fill in each side's time, and give the evidence where the times are what decides the row."""
    old, new = (
        intervals.process_times(result) if result and result.status == "pass" else None for result in (each.a, each.b)
    )
    row.a_us, row.b_us = (round(one.time_us, 3) if one else None for one in (old, new))
    row.a_processes, row.b_processes = (len(one.logs) if one else None for one in (old, new))
    if row.verdict != "inconclusive":
        return None
    if old and new:
        row.change_pct = log_to_percent(math.log(new.time_us / old.time_us))
        if evidence := (intervals.paired if live else intervals.unpaired)(old, new, noise):
            return evidence
    row.notes.append("a verdict needs times from two or more processes on each side")
    return None


def _what_else_differs(row: Row, each: Match, environment: list[str]) -> list[str]:
    if not (each.a and each.b) or row.verdict == "incomparable":
        return []
    if row.verdict in ("slower", "faster") or each.a.status != each.b.status:
        return other_differences(each.a, each.b, environment)
    return memory_difference(each.a, each.b)


def _decide(row: Row, evidence: Evidence, reach: float, margin: float, *, clear: bool) -> None:
    change, low, high = (log_to_percent(evidence.change + sign * reach) for sign in (0, -1, 1))
    row.change_pct, row.low_pct, row.high_pct, row.margin_pct = change, low, high, round(100 * margin, 3)
    if abs(change) > row.margin_pct and clear:
        row.verdict = "slower" if change > 0 else "faster"
    elif -row.margin_pct <= low and high <= row.margin_pct:
        row.verdict = "same"
    elif abs(change) > row.margin_pct and low * high > 0:
        row.notes.append("likely, but not yet clear enough to rule out a false alarm")


def verdict_counts(rows: Sequence[Row]) -> dict[str, int]:
    counts = Counter(row.verdict for row in rows)
    return {verdict: counts[verdict] for verdict in _ORDER if counts[verdict]}


def worst_first(row: Row) -> tuple[int, int, float]:
    by_size = row.verdict in ("slower", "faster", "inconclusive")
    size = -abs(row.change_pct or 0) if row.verdict == "faster" else -(row.change_pct or 0)
    return not row.fails, _ORDER.index(row.verdict), size if by_size else 0


def _basis(
    size: int, methods: Sequence[Method | None], noise: Callable[[Method | None], Noise], drift: _Drifts | None
) -> str:
    named = {method_name(method): method for method in methods}

    def for_each(text: Callable[[Method | None], str]) -> str:
        return ", ".join(text(method) + f" by {name}" * (len(named) > 1) for name, method in named.items())

    text = (
        f"Times are trimmed means over processes, and intervals are {1 - intervals.MISSES:.0%}. Slower and faster "
        f"must be clear at {1 - intervals.FALSE_ALARMS:.1%} over {counted(size, 'row')}"
        f"{'' if drift else ' and every round'}, and beyond {for_each(lambda each: f'{noise(each).floor_us:g} us')}."
    )
    if drift is None:
        return text
    drifts = for_each(lambda each: f"{drift(each).deviation:.1%} ({drift(each).source})")
    return f"{text} Runs are taken to differ by {drifts}, and more where samples scatter."


def _headline(result: Result) -> str:
    return f"{result.status}: {first_line(result.message or '')}".removesuffix(": ")


def log_to_percent(log: float) -> float:
    return round(100 * math.expm1(min(log, _LARGEST_LOG)), 3)
