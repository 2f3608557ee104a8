"""One op at a glance: a row for each case, method and mode, and a column for each impl."""

from collections.abc import Sequence
from dataclasses import dataclass

from kbench.records.labels import case_label, case_text
from kbench.records.results import CORRECTNESS_WARNINGS, failed, group_by
from kbench.records.schema import Method, Result, Run
from kbench.report.tables import fastest, speedups, table_title
from kbench.timing.methods import method_text, ranked_time, variant_text
from kbench.units import time_text


@dataclass(frozen=True)
class Cell:
    text: str = "-"
    # best, bad, skipped or nothing
    kind: str = ""
    speedup: float | None = None
    warnings: str = ""


@dataclass(frozen=True)
class OverviewRow:
    label: str
    variant: str
    cells: dict[str, Cell]


@dataclass(frozen=True)
class Overview:
    title: str
    # The names of the parameters whose values label the rows.
    across: str
    # What the speed-ups are over.
    baseline: str
    impls: list[str]
    rows: list[OverviewRow]


def overview(run: Run, op: str) -> Overview:
    """Of a run that holds this op's results alone."""
    results, baseline = run.results, run.baselines.get(op, "torch")
    impls = list(dict.fromkeys(each.impl for each in results))
    variants = group_by(results, lambda each: variant_text(each.method, each.mode))
    has_baseline = any(each.impl == baseline and ranked_time(each) for each in results)
    terse = len({tuple(each.case) for each in results}) == 1
    rows = []
    for variant, own in variants.items():
        for group in group_by(own, lambda each: (each.role, case_text(each.case))).values():
            label = case_label(group[0].case, group[0].role, terse=terse)
            label = ": ".join(filter(None, [(variant or "fwd") * (len(variants) > 1), label]))
            cells = _cells(group, baseline if has_baseline else None)
            rows.append(OverviewRow(label, variant, dict.fromkeys(impls, Cell()) | cells))
    method, mode = results[0].method or Method(), results[0].mode
    setting = method_text(method, mode) if len(variants) == 1 else method_text(Method("held", method.cache))
    across = ",".join(results[0].case) * terse
    return Overview(table_title(run, op, setting), across, baseline if has_baseline else "the slowest", impls, rows)


def _cells(results: Sequence[Result], baseline: str | None) -> dict[str, Cell]:
    best, baseline = fastest(results), baseline or max(results, key=lambda each: ranked_time(each) or 0).impl
    return {
        each.impl: Cell(
            time_text(time_us) if (time_us := ranked_time(each)) else each.status,
            "best" if each is best else "bad" if failed(each) else "skipped" * (each.status == "skipped"),
            times,
            ", ".join(finding.code for finding in each.findings if finding.code in CORRECTNESS_WARNINGS),
        )
        for each, times in zip(results, speedups(results, baseline), strict=True)
    }
