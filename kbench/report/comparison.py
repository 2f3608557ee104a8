"""A comparison as terminal text, Markdown or CSV."""

from collections import Counter
from collections.abc import Callable, Sequence

import msgspec

from kbench.records.comparison import Comparison, Row
from kbench.records.encode import csv_text
from kbench.records.labels import case_label, case_text
from kbench.report.layout import aligned, markdown_block, markdown_table, markdown_text, paragraph
from kbench.report.standings import crowded_ops
from kbench.report.terminal import BOLD, DIM, GREEN, RED, styled
from kbench.text import printable
from kbench.timing.held import HELD
from kbench.timing.methods import impl_label, impl_labels
from kbench.units import time_text

_HEADER = ["A", "B", "change", "interval", "verdict"]
_ROWS_PER_VERDICT = 10
_STYLES = {"slower": RED, "faster": GREEN, "fixed": GREEN, "incomparable": DIM}


def comparison_text(comparison: Comparison, width: int = 80, *, colour: bool = False) -> str:
    lines = [printable(f"A: {comparison.a}"), printable(f"B: {comparison.b}")]
    lines += paragraph(_setting(comparison), width)
    for difference in comparison.differences:
        lines += paragraph(f"Differs: {difference}", width)
    shown, left_out = _shown_rows(comparison)
    if shown:
        lines += ["", *rows_grid(shown, _HEADER, row_figures, comparison.differences, width, colour)]
    lines += ["", *paragraph(left_out, width)] if left_out else []
    lines += ["", *paragraph(_summary(comparison), width)]
    lines += [styled(line, DIM, colour) for line in paragraph(comparison.basis, width)]
    for title, commands in _commands(shown):
        lines += ["", title, *(f"  {printable(command)}" for command in commands)]
    return "\n".join(lines)


def comparison_markdown(comparison: Comparison) -> str:
    lines = [f"### kbench: {markdown_text(comparison.a)} vs {markdown_text(comparison.b)}", ""]
    lines += [markdown_text(f"{_summary(comparison)} {_setting(comparison)}"), ""]
    if comparison.differences:
        lines += [*(f"- Differs: {markdown_text(difference)}" for difference in comparison.differences), ""]
    shown, left_out = _shown_rows(comparison)
    if shown:
        label = impl_labels(comparison.rows)
        rows = [
            [row.op, label(row), case_label(row.case, row.role), *row_figures(row), "; ".join(row.notes)]
            for row in shown
        ]
        lines += [*markdown_table([["op", "impl", "case", *_HEADER, "notes"], *rows], "lllrrrrll"), ""]
    lines += [markdown_text(left_out), ""] if left_out else []
    for title, commands in _commands(shown):
        lines += [title, "", *markdown_block("\n".join(map(printable, commands))), ""]
    return "\n".join([*lines, markdown_text(comparison.basis)])


def comparison_csv(comparison: Comparison) -> str:
    def cells(row: Row) -> list[object]:
        values = {**msgspec.structs.asdict(row), "case": case_text(row.case), "notes": "; ".join(row.notes)}
        return list((values | {"method": row.method and row.method.name}).values())

    return csv_text([Row.__struct_fields__, *map(cells, comparison.rows)])


def rows_grid(
    rows: Sequence[Row],
    names: list[str],
    figures_of: Callable[[Row], list[str]],
    said: Sequence[str],
    width: int,
    colour: bool,
) -> list[str]:
    """The op and the impl stand above their rows. Where the cases are too wide, their parameters' names do too."""
    figures = [figures_of(row) for row in rows]
    room = width - 2 - sum(2 + max(map(len, column)) for column in zip(names, *figures, strict=True))
    terse = max(len(case_label(row.case, row.role)) for row in rows) > room
    cells = [
        [f"  {case_label(row.case, row.role, terse=terse)}", *each] for row, each in zip(rows, figures, strict=True)
    ]
    header, *body = aligned([["  case", *names], *cells], "lrrrrl"[: len(names) + 1])
    lines, heading = [styled(header, DIM, colour)], None
    for row, line in zip(rows, body, strict=True):
        if heading != (now := f"{row.op} {impl_label(row)}" + (f" ({','.join(row.case)})" if terse else "")):
            heading = now
            lines.append(styled(printable(now), BOLD, colour))
        lines.append(styled(line, RED if row.fails else _STYLES.get(row.verdict), colour))
        notes = [note for note in row.notes if row.verdict != "incomparable" or note not in said]
        lines += paragraph("; ".join(notes), width, "    ") if notes else []
    return lines


def row_figures(row: Row) -> list[str]:
    sides = ((row.a_us, row.a_status), (row.b_us, row.b_status))
    times = [time_text(time_us) if time_us else status or "-" for time_us, status in sides]
    known = row.low_pct is not None and row.high_pct is not None
    change = "-" if row.change_pct is None else f"{signed(row.change_pct)}%"
    return [*times, change, f"{signed(row.low_pct or 0)}..{signed(row.high_pct or 0)}" if known else "-", row.verdict]


def signed(percent: float) -> str:
    return f"{percent:+.1f}" if abs(percent) < 99.95 else f"{percent:+.0f}" if percent < 1e6 else "+inf"


def _shown_rows(comparison: Comparison) -> tuple[list[Row], str]:
    """And a line about the others. Of an op with many impls, the first few rows with each verdict are shown."""
    crowded = crowded_ops((row.op, row.impl) for row in comparison.rows)
    counts: Counter[tuple[str, str, bool]] = Counter()
    hidden: Counter[str] = Counter()
    shown = []
    for row in comparison.rows:
        # A row that was broken before is no news, and must not take the place of one that broke now.
        counts[key := (row.op, row.verdict, row.a_status == "pass")] += 1
        if row.op in crowded and counts[key] > _ROWS_PER_VERDICT:
            hidden[row.verdict] += 1
        else:
            shown.append(row)
    text = ", ".join(f"{count:,} {verdict}" for verdict, count in hidden.items())
    return shown, text and f"Left out: {text}. --format csv has every row, and --impl chooses some."


def _setting(comparison: Comparison) -> str:
    how = "Measured live" if comparison.live else "Stored runs"
    return f"{how} on {comparison.device or 'an unknown device'}, threshold {comparison.threshold_pct:g}%."


def counts_text(comparison: Comparison) -> str:
    parts = [f"{count} {verdict}" for verdict, count in comparison.counts.items()]
    parts += [f"{comparison.skipped_in_both} skipped"] if comparison.skipped_in_both else []
    return ", ".join(parts) or "No rows"


def _summary(comparison: Comparison) -> str:
    text = f"{counts_text(comparison)}."
    if comparison.geomean_change_pct is not None:
        text += f" Geometric mean {signed(comparison.geomean_change_pct)}%."
    if comparison.counts.keys() <= {"missing", "new"}:
        text += " No row was measured on both sides."
    if "incomparable" in comparison.counts:
        text += " --force compares them anyway, except a CPU run with a GPU run, or one mode with another."
    return text


def _commands(rows: Sequence[Row]) -> list[tuple[str, list[str]]]:
    by_single_calls = any(row.settle and row.method and row.method.name == HELD.name for row in rows)
    steadier = " (or add --method graph, which is steadier)" * by_single_calls
    groups = [
        ("To reproduce the failures:", [row.reproduce for row in rows]),
        (f"To decide the inconclusive rows{steadier}:", [row.settle for row in rows]),
    ]
    return [(title, list(dict.fromkeys(filter(None, commands)))) for title, commands in groups if any(commands)]
