"""The baseline as terminal text or JSON."""

from collections.abc import Sequence

import msgspec

from kbench.records.baseline import Baseline
from kbench.records.comparison import Row
from kbench.records.encode import indented_json
from kbench.records.labels import case_text, commit_text
from kbench.records.schema import Method, Run
from kbench.report.comparison import row_figures, rows_grid
from kbench.report.layout import aligned, paragraph
from kbench.text import counted, printable
from kbench.timing.methods import method_text
from kbench.units import time_text


def baselines_text(baselines: Sequence[Baseline], width: int) -> str:
    lines = []
    for baseline in baselines:
        numbers = {run.id: f"[{number}]" for number, run in enumerate(baseline.runs, 1)}
        rows = sorted(
            baseline.rows.values(), key=lambda row: (row[0].op, row[0].impl, repr(row[0].method), row[0].mode)
        )
        cells = [[f"  {case_text(each.case)}", time_text(each.time_us), numbers[run.id]] for each, run in rows]
        lines += [printable(f"Baseline for {baseline.runs[0].environment.device}: {counted(len(rows), 'row')}"), ""]
        heading = None
        for (each, _), line in zip(rows, aligned(cells, "lrl") if cells else [], strict=True):
            if heading != (now := f"{each.op} {each.impl} ({method_text(each.method or Method(), each.mode)})"):
                lines.append(printable(heading := now))
            lines.append(line)
        lines.append("")
        for run in baseline.runs:
            lines += paragraph(f"{numbers[run.id]} {_origin(run)}", width)
        lines.append("")
    return "\n".join(lines)


def baselines_json(baselines: Sequence[Baseline]) -> str:
    rows = [
        {
            "device": run.environment.device,
            **{name: getattr(result, name) for name in ("op", "impl", "case", "method", "mode", "time_us")},
            "run": run.pin.source if run.pin else run.id,
            "since": run.started,
            "note": run.pin.note if run.pin else None,
        }
        for baseline in baselines
        for result, run in baseline.rows.values()
    ]
    return indented_json({"rows": rows})


def accepted_text(rows: Sequence[Row], run: Run, width: int) -> str:
    plain = [msgspec.structs.replace(row, notes=[]) for row in rows]
    grid = rows_grid(plain, ["was", "is now", "change"], lambda row: row_figures(row)[:3], (), width, False)
    return "\n".join([*grid, "", printable(f"Accepted {counted(len(rows), 'row')} of {run.id}.")])


def _origin(run: Run) -> str:
    commit = f", commit {text}" if (text := commit_text(run.environment)) else ""
    if run.pin is None:
        return f"nightly run {run.id}{commit}"
    verb = "set" if run.pin.action == "set" else "accepted"
    return f"{verb} on {(run.started or '')[:10]} from {run.pin.source}{commit}: {run.pin.note}".removesuffix(": ")
