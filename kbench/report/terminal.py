"""A run as text for a terminal or a pipe."""

from kbench.records.schema import Run
from kbench.report.layout import aligned, fitted, paragraph
from kbench.report.notes import Note
from kbench.report.run_tables import run_tables
from kbench.report.tables import Table, run_summary
from kbench.text import printable

BOLD, RED, GREEN, DIM = "1", "31", "32", "2"
_STYLES = {"pass": None, "confirmed": None, "raced": None, "skipped": DIM, "incomplete": DIM}


def styled(line: str, style: str | None, colour: bool) -> str:
    return f"\x1b[{style}m{line}\x1b[0m" if colour and style else line


def run_text(run: Run, width: int = 80, *, colour: bool = False) -> str:
    lines = []
    for table in run_tables(run):
        lines += [*(styled(line, BOLD, colour) for line in paragraph(table.title, width)), ""]
        lines += [*_grid(table, width, colour), ""]
        if table.legend:
            lines += [*(styled(line, DIM, colour) for line in paragraph(table.legend, width)), ""]
        for note in table.notes:
            lines += note_lines(note, width, colour)
        lines += [""] if table.notes else []
    return "\n".join([*lines, *paragraph(run_summary(run), width)])


def note_lines(note: Note, width: int, colour: bool) -> list[str]:
    short = f"{note.title}: {note.text}"
    if len(short) <= width and "\n" not in short and not note.reproduce:
        return [printable(short)]
    lines = [styled(line, RED if note.reproduce else BOLD, colour) for line in paragraph(note.title, width)]
    lines += paragraph(note.text, width, "  ")
    # A path or a command stays on one line, so that it can be copied.
    lines += [f"  Log: {printable(note.log)}"] if note.log else []
    return lines + ([f"  Reproduce: {printable(note.reproduce)}"] if note.reproduce else [])


def _grid(table: Table, width: int, colour: bool) -> list[str]:
    """Each row starts with its case where there is room, and otherwise the case stands above its rows."""
    alignment = "ll" + "r" * (len(table.header) - 2)
    header = ["  " + table.header[0], *table.header[1:]]
    cells = [[("* " if row.fastest else "  ") + row.cells[0], *row.cells[1:]] for row in table.rows]
    flat = aligned(
        [["case", *header], *([row.case, *each] for row, each in zip(table.rows, cells, strict=True))], "l" + alignment
    )
    grouped = max(map(len, flat)) > width or not any(row.case for row in table.rows)
    first, *rest = fitted([header, *cells], alignment, width, 0) if grouped else flat
    lines, case = [styled(first, DIM, colour)], None
    for row, line in zip(table.rows, rest, strict=True):
        if grouped and row.case and row.case != case:
            lines.append(styled(printable(row.case), BOLD, colour))
        case = row.case
        style = GREEN if row.fastest else _STYLES.get(row.cells[1], RED)
        lines.append(styled(line, style, colour))
    return lines
