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
from kbench.report.run_tables import run_tables
from kbench.report.standings import crowded_ops, with_leaders_only
from kbench.report.tables import provenance
from kbench.system.parallel import forked_map
from kbench.text import counted, printable
from kbench.timing.methods import impl_label, variant_text

_MOST_CHARTS = 200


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
    ops, drawn = _ops(latest), _worth_drawing(found)
    pairs = {(series.op, series.impl) for series, _ in drawn} | {
        (row.op, row.impl) for each in latest for row in each.rows
    }
    pairs |= {(part["op"], row.cells[0]) for part in ops for table in part["tables"] for row in table.rows}
    return template.render(
        runs=[_attention(each) for each in latest],
        ops=ops,
        history=list(_history(latest, drawn)),
        undrawn=len(found) - len(drawn),
        op_names=sorted({op for op, _ in pairs}),
        impl_names=sorted({impl for _, impl in pairs}),
        header=HEADER,
        frame=chart,
        mark=impl_mark,
        impl_label=impl_label,
    )


def _worth_drawing(found: History) -> History:
    """Of an op with many impls, those with the most steps and then the most runs."""
    crowded = crowded_ops((series.op, series.impl) for series, _ in found)
    kept = set()
    for op, own in group_by(found, lambda pair: pair[0].op).items():
        most = sorted(own, key=lambda pair: (len(pair[1]), len(pair[0].readings)), reverse=True)
        kept |= {id(series) for series, _ in most[: _MOST_CHARTS if op in crowded else None]}
    return [(series, steps) for series, steps in found if id(series) in kept]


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
    if run.night is None:
        # A ranking's notes have the failures by cause.
        crowded = crowded_ops((result.op, result.impl) for result in run.results)
        shown = [row for row in shown if row.op not in crowded]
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
    op, drawn = run.results[0].op, with_leaders_only(run)
    summary, variants = overview(drawn, op), group_by(drawn.results, lambda each: variant_text(each.method, each.mode))
    curves = (
        picture
        for group in variants.values()
        for picture in time_pictures(msgspec.structs.replace(run, results=group), op)
    )
    return {
        "op": op,
        "run": run.id,
        "overview": summary,
        "left_out": len({each.impl for each in run.results}) - len(summary.impls),
        "chart": [_inline(picture.decode()) for picture in speedup_pictures(summary)],
        "tables": run_tables(run),
        "pictures": [_inline(picture.decode()) for picture in (*curves, *roofline_pictures(drawn))],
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
