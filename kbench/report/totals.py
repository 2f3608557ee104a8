"""The table of each impl's total over all calls."""

from collections.abc import Sequence

from kbench.records.results import WRONG_ELSEWHERE, failed, group_by, job_key
from kbench.records.schema import Result, Run, Total
from kbench.report.tables import Table, TableRow, speedup_text, without_empty_columns
from kbench.text import counted
from kbench.timing.methods import variant_text
from kbench.units import time_text


def total_tables(run: Run) -> list[Table]:
    results = group_by(run.results, job_key)
    shown = (each for each in run.totals if job_key(each) in results)
    groups = group_by(shown, lambda each: (each.op, each.method, each.mode, each.calls))
    return [_table(run, [(each, results[job_key(each)]) for each in totals]) for totals in groups.values()]


def _table(run: Run, totals: Sequence[tuple[Total, list[Result]]]) -> Table:
    first = totals[0][0]
    baseline, every = run.baselines[first.op], sum(each.calls for each in run.calls[first.op])
    statuses = [_status(results) for _, results in totals]
    right = [total.time_us for (total, _), status in zip(totals, statuses, strict=True) if status == "pass"]
    best = min(filter(None, right), default=None)
    rows = [
        TableRow("", status == "pass" and total.time_us == best, [total.impl, status, *_figures(total, baseline)])
        for (total, _), status in zip(totals, statuses, strict=True)
    ]
    header, rows = without_empty_columns(["impl", "status", "total", "speedup", "saves", "in kernels"], rows)
    calls = f"all {counted(every, 'call')}" if first.calls == every else f"{first.calls:,} of {every:,} calls"
    setting = variant_text(first.method, first.mode)
    against = f"saves is against {baseline}"
    if all(total.impl != baseline for total, _ in totals):
        against = f"add --impl {baseline} to see what each saves"
    legend = f"total is each case's time times its calls; {against}"
    legend += "; in kernels is the saving without the gaps between kernels" * ("in kernels" in header)
    return Table(f"{first.op} over {calls}" + f" ({setting})" * bool(setting), header, rows, legend, [])


def _status(results: Sequence[Result]) -> str:
    worst = min(results, key=lambda each: (not failed(each), each.status == "pass"))
    warnings = [each.code for result in results for each in result.findings if each.code in WRONG_ELSEWHERE]
    return warnings[0] if warnings and worst.status == "pass" else worst.status


def _figures(total: Total, baseline: str) -> list[str]:
    def saving(saved_us: float | None) -> str:
        return "-" if saved_us is None or total.impl == baseline else "-" * (saved_us < 0) + time_text(abs(saved_us))

    times = 1 + total.saved_us / total.time_us if total.time_us and total.saved_us is not None else None
    return [time_text(total.time_us), speedup_text(times), saving(total.saved_us), saving(total.kernel_saved_us)]
