"""What `kbench bisect` found, as terminal text."""

from kbench.records.bisection import Bisection
from kbench.records.labels import case_text
from kbench.report.layout import paragraph
from kbench.text import printable


def bisection_text(found: Bisection, width: int) -> str:
    change = f"{found.change_pct or 0:+.1f}%"
    opening = found.problem or f"{found.op} {found.impl} {case_text(found.case)} changed by {change} in this commit:"
    commits = [printable(f"  {each.hash[:12]} {each.subject}") for each in found.candidates]
    return "\n".join([*paragraph(opening, width), *commits, *paragraph("; ".join(found.notes), width)])
