"""The tables of an op with many impls: a row for each impl, in order of speed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from kbench.records.results import group_by
from kbench.records.schema import BARELY_PCT, Method, ProblemSetScore, Result, Run
from kbench.report.grouped_notes import grouped_notes
from kbench.report.notes import Note
from kbench.report.scores import problem_set_text, rule_text
from kbench.report.standings import Standing, listed_standings, standings
from kbench.report.tables import Table, TableRow, case_table, speedup_text, table_title, without_empty_columns
from kbench.text import counted
from kbench.timing.methods import method_text, statistic, variant_text
from kbench.units import error_text, time_text

_LISTED_SCORES = 5
_EVERY_ROW = "`kbench show --format csv` has every result"


def ranking_tables(run: Run, results: Sequence[Result]) -> list[Table]:
    """Each method and mode has its own. The problems of a set share theirs."""
    found = []
    groups = group_by(results, lambda each: (each.op not in run.problem_set and each.op, each.method, each.mode))
    for (op, *_), own in groups.items():
        found += _op_tables(run, op, own) if op else _set_tables(run, own)
    return found


def _op_tables(run: Run, op: str, results: list[Result]) -> list[Table]:
    ranked, baseline = standings(run, results), run.baselines.get(op, "torch")
    shown, cases = listed_standings(ranked, baseline), list(dict.fromkeys(c for each in ranked for c in each.times_us))
    base = next((each for each in ranked if each.impl == baseline), None)
    table = _one_case(run, op, shown, cases[0]) if len(cases) == 1 else _over_cases(run, op, shown, base, len(cases))
    legend = [table.legend]
    if any(each.score_us for each in shown):
        rows = [
            replace(row, cells=[*row.cells, time_text(each.score_us)])
            for row, each in zip(table.rows, shown, strict=True)
        ]
        table = replace(table, header=[*table.header, "score"], rows=rows)
        legend.append(f"in order of score, since {rule_text(next(s for s in run.scores if s.op == op).ranking_by)}")
    if len(shown) < len(ranked):
        legend.append(f"{len(ranked) - len(shown):,} more impls are left out, and {_EVERY_ROW}")
    totals = Note(
        counted(len(ranked) - bool(base), "impl"), _totals([each for each in ranked if each is not base], base)
    )
    remarks = [totals, *grouped_notes([result for each in ranked for result in each.results])]
    table = replace(table, legend="; ".join(filter(None, legend)))
    tables = [table, *([_winners(op, ranked, base, cases)] if len(cases) > 1 and ranked[0].right else [])]
    return [*tables[:-1], replace(tables[-1], notes=remarks)]


def _one_case(run: Run, op: str, shown: Sequence[Standing], case: str) -> Table:
    """With the columns of a small run. An impl that failed on a test case has that result in its row."""
    results = [next((each for each in standing.results if each.time_us), standing.results[0]) for standing in shown]
    table = case_table(run, op, [msgspec.structs.replace(each, case={}, role="benchmark") for each in results])
    rows = [
        TableRow(case, _is_fastest(each, shown), [each.impl, each.status, *row.cells[2:]])
        for each, row in zip(shown, table.rows, strict=True)
    ]
    return replace(table, rows=rows)


def _over_cases(run: Run, op: str, shown: Sequence[Standing], base: Standing | None, cases: int) -> Table:
    def row(each: Standing) -> TableRow:
        known = list(filter(None, (_speedup(each, base, case) for case in each.times_us))) if each.time_us else []
        speedups = (_speedup(each, base), min(known, default=None), max(known, default=None))
        errors = [error for r in each.results if r.accuracy and (error := r.accuracy.max_rel_error) is not None]
        passed = f"{sum(result.status == 'pass' for result in each.results)}/{len(each.results)}"
        cells = [time_text(each.time_us), *map(speedup_text, speedups), passed, error_text(max(errors, default=None))]
        return TableRow("", _is_fastest(each, shown), [each.impl, each.status, *cells])

    first = shown[0].results[0]
    header = ["impl", "status", "time", "speedup", "least", "most", "passed", "max err"]
    header, rows = without_empty_columns(header, list(map(row, shown)))
    legend = [
        ("* fastest", any(each.fastest for each in rows)),
        (f"time is the geometric mean of each case's {statistic(first.method)}, over {cases} cases", "time" in header),
        (f"speedup over {base and base.impl}, with the least and the most on any case", "speedup" in header),
        ("max err is relative to the reference's rms", "max err" in header),
    ]
    return Table(_title(run, op, first), header, rows, "; ".join(text for text, wanted in legend if wanted), [])


def _winners(op: str, ranked: Sequence[Standing], base: Standing | None, cases: Sequence[str]) -> Table:
    rows = []
    for case in cases:
        if rivals := [each for each in ranked if each.right and case in each.times_us]:
            best = min(rivals, key=lambda each: each.times_us[case])
            ratio = _speedup(best, base, case)
            rows.append(
                TableRow(case, False, [best.impl, best.status, time_text(best.times_us[case]), speedup_text(ratio)])
            )
    header, rows = without_empty_columns(["impl", "status", "time", "speedup"], rows)
    return Table(f"The fastest on each case of {op}", header, rows, "", [])


def _set_tables(run: Run, results: list[Result]) -> list[Table]:
    rows, first = [], results[0]
    for op, own in group_by(results, lambda each: each.op).items():
        ranked = standings(run, own)
        base = next((each for each in ranked if each.impl == run.baselines.get(op)), None)
        if solutions := [each for each in ranked if each is not base]:
            best, right = solutions[0], f"{sum(each.right for each in solutions)}/{len(solutions)}"
            cells = [best.impl, best.status, time_text(best.time_us), speedup_text(_speedup(best, base)), right]
            rows.append(TableRow(op, False, cells))
    header, rows = without_empty_columns(["best impl", "status", "time", "speedup", "right"], rows)
    tallies = [each for each in run.tallies if (each.method, each.mode) == (first.method, first.mode)]
    tallies.sort(key=_merit, reverse=True)
    legend = f"right counts the solutions that are not known to give a wrong answer; {_EVERY_ROW}"
    scores = [
        Note(each.impl, problem_set_text(each, run.baselines.get(first.op, "Model")))
        for each in tallies[:_LISTED_SCORES]
    ]
    if rest := len(tallies) - len(scores):
        scores.append(Note(counted(rest, "lower score"), "`kbench show --json` has them as `tallies`."))
    return [
        Table(
            _title(run, counted(len(rows), "problem"), first), header, rows, legend, [*grouped_notes(results), *scores]
        )
    ]


def _merit(score: ProblemSetScore) -> tuple[float, int]:
    return score.fast_p_without_warnings.get("1", 0), score.correct - score.with_warning


def _totals(ranked: Sequence[Standing], base: Standing | None) -> str:
    counts = Counter(each.status for each in ranked)
    text = ", ".join(
        f"{counts[status]:,} {status}" for status in sorted(counts, key=lambda s: (s != "pass", -counts[s]))
    )
    if not (base and base.time_us and counts["pass"]):
        return f"{text}."
    ratios = [_speedup(each, base) or 0 for each in ranked if each.status == "pass"]
    faster, twice = (sum(ratio > least for ratio in ratios) for least in (1 + BARELY_PCT / 100, 2))
    return f"{text}.\nOf those that pass, {faster:,} beat {base.impl} by over {BARELY_PCT}%, and {twice:,} by over 2x."


def _title(run: Run, subject: str, result: Result) -> str:
    setting = variant_text if run.kind == "test" else method_text
    return table_title(run, subject, setting(result.method or Method(), result.mode))


def _is_fastest(each: Standing, ranked: Sequence[Standing]) -> bool:
    return each is ranked[0] and each.right and bool(each.time_us)


def _speedup(each: Standing, base: Standing | None, case: str | None = None) -> float | None:
    """On one case, or over all."""
    if base is None:
        return None
    time_us, base_us = (one.time_us if case is None else one.times_us.get(case) for one in (each, base))
    return base_us / time_us if base_us and time_us else None
