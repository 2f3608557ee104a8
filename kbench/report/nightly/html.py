"""The HTML report. It is one file that loads nothing."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

from kbench.records.baseline import Baseline
from kbench.records.comparison import Row
from kbench.records.history import History
from kbench.records.labels import case_label, case_text
from kbench.records.results import failed, group_by, is_red
from kbench.records.schema import Run
from kbench.report.nightly import chart
from kbench.report.nightly.history import latest_text, series_title, step_text
from kbench.report.nightly.summary import HEADER, figures
from kbench.report.overview import overview
from kbench.report.pictures.curves import time_pictures
from kbench.report.pictures.plots import impl_mark, roofline_pictures
from kbench.report.pictures.speedups import speedup_pictures
from kbench.report.tables import provenance, tables
from kbench.system.parallel import forked_map
from kbench.text import counted, printable
from kbench.timing.methods import impl_label, variant_text


@dataclass
class Latest:
    run: Run
    # A nightly run's verdicts.
    rows: list[Row] = field(default_factory=list)
    baseline: Baseline | None = None
    # Why it could not be judged.
    problem: str | None = None


def report_html(latest: Sequence[Latest], found: History) -> str:
    def plain(value: object) -> object:
        return printable(value, keep_newlines=True) if type(value) is str else value

    template = jinja2.Environment(
        autoescape=True, finalize=plain, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    ).from_string(Path(__file__).with_name("report.html").read_text(encoding="utf-8"))
    named: list[Any] = [*(series for series, _ in found), *(result for each in latest for result in each.run.results)]
    pairs = {(each.op, each.impl) for each in named} | {(row.op, row.impl) for each in latest for row in each.rows}
    return template.render(
        runs=[_attention(each) for each in latest],
        ops=_ops(latest),
        history=list(_history(latest, found)),
        op_names=sorted({op for op, _ in pairs}),
        impl_names=sorted({impl for _, impl in pairs}),
        header=HEADER,
        frame=chart,
        mark=impl_mark,
        impl_label=impl_label,
    )


def _attention(latest: Latest) -> dict[str, Any]:
    run, rows = latest.run, latest.rows
    if run.night is None:
        rows = [
            Row(
                op=r.op,
                impl=r.impl,
                case=r.case,
                role=r.role,
                verdict="broken",
                fails=True,
                b_status=r.status,
                method=r.method,
                mode=r.mode,
            )
            for r in run.results
            if failed(r)
        ]
    problem = latest.problem or (run.night and run.night.problem)
    if not run.complete and not problem:
        problem = "It is incomplete: it was cut short, or is still running."
    elif not problem and not any(result.time_us for result in run.results):
        problem = "Nothing was measured."
    red = sum(map(is_red, rows))
    shown = [row for row in rows if is_red(row) or row.noisy or (row.verdict != "same" and row.b_status)]
    state = f"{counted(red, 'row')} to look at" if red else "no answer" if problem else "nothing needs attention"
    name = run.night.suite if run.night else "A run"
    return {
        "title": f"{name} on {run.environment.device or 'an unknown device'}: {state}",
        "red": bool(red or problem),
        "when": f"{(run.started or '')[:16].replace('T', ' ')} UTC. {provenance(run)}",
        "problem": problem,
        "rows": [(row, case_label(row.case, row.role), figures(row), is_red(row)) for row in shown],
    }


def _ops(latest: Sequence[Latest]) -> list[dict[str, Any]]:
    parts = [
        msgspec.structs.replace(each.run, results=results)
        for each in latest
        for results in group_by(each.run.results, lambda result: result.op).values()
    ]
    # matplotlib takes half a second for each.
    return forked_map(_op, parts)


def _op(run: Run) -> dict[str, Any]:
    """Of a run that holds one op's results alone."""
    op, variants = run.results[0].op, group_by(run.results, lambda each: variant_text(each.method, each.mode))
    summary = overview(run, op)
    curves = (
        picture
        for group in variants.values()
        for picture in time_pictures(msgspec.structs.replace(run, results=group), op)
    )
    return {
        "op": op,
        "run": run.id,
        "overview": summary,
        "chart": [_inline(picture.decode()) for picture in speedup_pictures(summary)],
        "tables": tables(run),
        "pictures": [_inline(picture.decode()) for picture in (*curves, *roofline_pictures(run))],
    }


def _inline(svg: str) -> Markup:
    """matplotlib has escaped the text. Its style sheet would apply to the whole page."""
    svg = re.sub(r"<metadata>.*?</metadata>|<style.*?</style>", "", svg[svg.index("<svg") :], flags=re.DOTALL)
    return Markup(re.sub(r' xmlns(:\w+)?="[^"]*"', "", svg, count=2))


def _history(latest: Sequence[Latest], found: History) -> Iterator[dict[str, Any]]:
    baselines = {each.run.environment.device: each.baseline.rows for each in latest if each.baseline}
    for series, steps in found:
        key = (series.op, series.impl, frozenset(series.case.items()), series.method, series.mode)
        pinned = baselines.get(series.device, {}).get(key)
        yield {
            "group": series_title(series),
            "op": series.op,
            "impl": series.impl,
            "case": case_text(series.case),
            "latest": latest_text(series),
            "chart": chart.chart(series, steps, pinned[0].time_us if pinned else None),
            "steps": [step_text(step) for step in steps[-3:]],
        }
