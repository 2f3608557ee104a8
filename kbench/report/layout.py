"""Tables and paragraphs of plain text."""

import re
import textwrap
from collections.abc import Sequence

from tabulate import DataRow, TableFormat, tabulate

from kbench.text import printable

Rows = Sequence[Sequence[str]]


def aligned(rows: Rows, alignment: str, gap: int = 2) -> list[str]:
    """One line for each row. `alignment` has an l or an r for each column."""
    cells = DataRow("", " " * gap, "")
    text = tabulate(
        [[printable(cell) for cell in row] for row in rows],
        tablefmt=TableFormat(None, None, None, None, cells, cells, 0, None),
        colalign=["left" if side == "l" else "right" for side in alignment],
        disable_numparse=True,
        preserve_whitespace=True,
    )
    return [line.rstrip() for line in text.split("\n")]


def fitted(rows: Rows, alignment: str, width: int, name_column: int) -> list[str]:
    """Close the gaps, and then shorten the names in one column, until the table fits."""
    for gap in (2, 1):
        lines = aligned(rows, alignment, gap)
        if (excess := max(map(len, lines)) - width) <= 0:
            return lines
    room = max(14, max(len(printable(row[name_column])) for row in rows) - excess)
    short = [[*row[:name_column], _elided(row[name_column], room), *row[name_column + 1 :]] for row in rows]
    # Two impls must not come to share a name.
    apart = len({row[name_column] for row in short}) == len({row[name_column] for row in rows})
    return aligned(short, alignment, 1) if apart else lines


def side_by_side(rows: Rows, width: int) -> list[str]:
    """Labels down the left and a column for each subject. Columns that do not fit go into a table below."""

    def lines(columns: Sequence[int]) -> list[str]:
        return aligned([[row[0], *(row[index] for index in columns)] for row in rows], "l" + "r" * len(columns))

    blocks: list[list[int]] = [[]]
    for index in range(1, len(rows[0])):
        if blocks[-1] and max(map(len, lines([*blocks[-1], index]))) > width:
            blocks.append([])
        blocks[-1].append(index)
    return [line for block in blocks for line in ("", *lines(block))][1:]


def paragraph(text: str, width: int, indent: str = "") -> list[str]:
    """Wrap each line of the text. Indented lines are source or compiler output, and stay as they are."""
    lines = []
    for line in printable(text.expandtabs(4), keep_newlines=True).split("\n"):
        wrapper = textwrap.TextWrapper(width, indent, indent, break_long_words=False, break_on_hyphens=False)
        lines += [indent + line] if line.startswith(" ") else wrapper.wrap(line)
    return lines


def described(entries: Sequence[tuple[str, str]], width: int) -> list[str]:
    """Names down the left, and each one's text wrapped beside it."""
    column = max((len(printable(name)) for name, _ in entries), default=0) + 4
    lines = []
    for name, text in entries:
        first, *rest = paragraph(text, max(width, column + 30), " " * column) or [""]
        lines += [f"  {printable(name)}".ljust(column).rstrip(" " * (not first)) + first[column:], *rest]
    return lines


def markdown_text(text: str) -> str:
    escaped = re.sub(r"[\\`*\[\]|~$!#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text, keep_newlines=True))
    # An entity after @ keeps a name from notifying someone in a pull request.
    for character, entity in (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("@", "@&#8203;"), ("\n", "<br>")):
        escaped = escaped.replace(character, entity)
    return escaped


def markdown_table(rows: Rows, alignment: str) -> list[str]:
    header, *body = ([markdown_text(cell) for cell in row] for row in rows)
    rule = [":--" if side == "l" else "--:" for side in alignment]
    return [f"| {' | '.join(row)} |" for row in (header, rule, *body)]


def markdown_block(text: str) -> list[str]:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return [fence, printable(text, keep_newlines=True), fence]


def _elided(text: str, room: int) -> str:
    text = printable(text)
    return text if len(text) <= room else f"{text[: (room - 2) // 2]}..{text[len(text) - (room - 1) // 2 :]}"
