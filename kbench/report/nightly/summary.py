"""A nightly run's verdict as terminal text, Markdown or JSON. Rows that did not change are only counted."""

import shlex
from collections.abc import Sequence

import msgspec

from kbench.records.comparison import ACCEPTABLE, Comparison, Row
from kbench.records.labels import case_flags, case_label
from kbench.records.results import is_red
from kbench.records.schema import Run
from kbench.report.comparison import counts_text, row_figures, rows_grid, signed
from kbench.report.layout import markdown_block, markdown_table, markdown_text, paragraph
from kbench.report.tables import provenance
from kbench.report.terminal import BOLD, DIM, GREEN, RED, styled
from kbench.text import counted, printable
from kbench.timing.methods import impl_label

HEADER = ["baseline", "now", "change", "margin", "verdict"]

_VERDICTS = {0: "Green", 1: "Failing", 2: "Could not run", 3: "Regression", 4: "No answer"}
# GitHub refuses a step's summary of over 1 MiB, and a chat message is far shorter.
_MAX_MARKDOWN_ROWS = 100
_MAX_COMMANDS = 5


def headline(run: Run, comparison: Comparison | None) -> str:
    nightly = run.night
    assert nightly
    parts = [f"{counts_text(comparison)}."] if comparison and (comparison.rows or comparison.skipped_in_both) else []
    if nightly.problem or not run.complete:
        opening = "" if nightly.exit_code == 2 else "The run is incomplete: "
        parts.append(f"{opening}{(nightly.problem or 'not every shard finished').rstrip('.')}.")
    elif not any(result.time_us for result in run.results):
        parts.append("Nothing was measured.")
    if nightly.adopted:
        first = nightly.baseline == [run.id]
        parts.append("This run is now the baseline." if first else "The new rows are now in the baseline.")
    return f"{_VERDICTS.get(nightly.exit_code or 0, 'No answer')}: {' '.join(parts)}"


def noteworthy(run: Run, comparison: Comparison | None) -> list[Row]:
    """In a first run every row is new, and none of them is news."""
    quiet = ("same",) if comparison and comparison.a != "none" else ("same", "new")
    rows = [row for row in (comparison.rows if comparison else []) if row.verdict not in quiet or row.notes]
    return [row for row in rows if run.complete or row.b_status]


def figures(row: Row) -> list[str]:
    margin = "-" if row.margin_pct is None else f"{signed(row.margin_pct)[1:]}%"
    return [*row_figures(row)[:3], margin, row.verdict + " (noisy)" * row.noisy]


def nightly_text(run: Run, comparison: Comparison | None, out_words: Sequence[str], width: int, *, colour: bool) -> str:
    assert run.night
    lines = [styled(line, BOLD, colour) for line in paragraph(_title(run), width)]
    for difference in comparison.differences if comparison else []:
        lines += paragraph(f"Since the baseline: {difference}", width)
    if rows := noteworthy(run, comparison):
        lines += ["", *rows_grid(rows, HEADER, figures, (), width, colour)]
    if noisy := _noisy(comparison):
        lines += ["", "Noisy from run to run, so their margins are wider:", *(f"  {printable(x)}" for x in noisy)]
    style = RED if run.night.exit_code else GREEN
    lines += ["", *(styled(line, style, colour) for line in paragraph(headline(run, comparison), width))]
    lines += [styled(line, DIM, colour) for line in paragraph(_basis(comparison), width)]
    for title, commands in next_steps(comparison, out_words):
        lines += ["", title, *(f"  {printable(command)}" for command in commands)]
    return "\n".join(lines)


def nightly_markdown(run: Run, comparison: Comparison | None) -> str:
    lines = [f"### kbench: {markdown_text(_title(run))}", "", f"**{markdown_text(headline(run, comparison))}**", ""]
    if rows := noteworthy(run, comparison):
        cells = [
            [row.op, impl_label(row), case_label(row.case, row.role), *figures(row), "; ".join(row.notes)[:1000]]
            for row in rows[:_MAX_MARKDOWN_ROWS]
        ]
        lines += [*markdown_table([["op", "impl", "case", *HEADER, "notes"], *cells], "lllrrrrll"), ""]
        lines += [f"And {counted(len(rows) - len(cells), 'more row')}.", ""] if len(rows) > len(cells) else []
    lists = (("Since the baseline:", comparison.differences if comparison else []), ("Noisy:", _noisy(comparison)))
    for title, items in lists:
        lines += [title, "", *(f"- {markdown_text(item)}" for item in items[:_MAX_MARKDOWN_ROWS]), ""] if items else []
    for title, commands in next_steps(comparison, []):
        lines += [title, "", *markdown_block("\n".join(map(printable, commands))), ""]
    return "\n".join([*lines, markdown_text(f"{provenance(run)} {_basis(comparison)}".strip()), ""])


def nightly_json(run: Run, comparison: Comparison | None) -> str:
    """The run, with a comparison's rows and counts beside its results."""
    verdicts = {"counts": comparison.counts if comparison else {}, "rows": comparison.rows if comparison else []}
    return msgspec.json.encode({**msgspec.structs.asdict(run), **verdicts}).decode()


def next_steps(comparison: Comparison | None, out_words: Sequence[str]) -> list[tuple[str, list[str]]]:
    red = [row for row in (comparison.rows if comparison else []) if is_red(row)]

    def command(verb: list[str], row: Row, *more: str) -> str:
        return shlex.join(["kbench", *verb, row.op, "--impl", row.impl, *more, *out_words])

    worst = {(row.op, row.impl): row for row in reversed(red) if row.verdict == "slower"}
    groups = {
        "To reproduce the failures:": [row.reproduce for row in red if row.reproduce],
        "To find the commit:": [command(["bisect"], row, *case_flags([row.case])) for row in reversed(worst.values())],
        "If the change is meant:": [
            command(["baseline", "accept"], row, "--note", "WHY")
            for row in (comparison.rows if comparison else [])
            if row.verdict in ACCEPTABLE
        ],
    }
    return [(title, list(dict.fromkeys(commands))[:_MAX_COMMANDS]) for title, commands in groups.items() if commands]


def _title(run: Run) -> str:
    assert run.night
    return run.night.suite + (f" on {run.environment.device}" if run.environment.device else "")


def _basis(comparison: Comparison | None) -> str:
    return f"The baseline is {comparison.a}. {comparison.basis}" if comparison and comparison.a != "none" else ""


def _noisy(comparison: Comparison | None) -> list[str]:
    rows = (row for row in (comparison.rows if comparison else []) if row.noisy)
    return [f"{row.op} {impl_label(row)} {case_label(row.case, row.role)}: {figures(row)[3]}" for row in rows]
