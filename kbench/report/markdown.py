"""A run as Markdown."""

from kbench.records.schema import Run
from kbench.report.layout import markdown_block, markdown_table, markdown_text
from kbench.report.notes import Note
from kbench.report.run_tables import run_tables
from kbench.report.tables import provenance, run_summary


def run_markdown(run: Run) -> str:
    lines = []
    for table in run_tables(run):
        rows = [[row.case, row.cells[0] + (" *" if row.fastest else ""), *row.cells[1:]] for row in table.rows]
        lines += [f"### {markdown_text(table.title)}", ""]
        lines += [*markdown_table([["case", *table.header], *rows], "lll" + "r" * (len(table.header) - 2)), ""]
        lines += [markdown_text(table.legend), ""] if table.legend else []
        for note in table.notes:
            lines += note_markdown(note)
    return "\n".join([*lines, markdown_text(f"{run_summary(run)} {provenance(run)}")])


def note_markdown(note: Note) -> list[str]:
    title = f"**{markdown_text(note.title)}**"
    if note.reproduce:
        return [title, "", *markdown_block(f"{note.text}\n$ {note.reproduce}"), ""]
    return [f"{title}: {markdown_text(note.text)}", ""]
