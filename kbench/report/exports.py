"""The formats that --format chooses from, besides the terminal's table."""

from collections.abc import Callable
from dataclasses import dataclass

from kbench.records.comparison import Comparison
from kbench.records.encode import indented_json, run_csv, run_json
from kbench.records.schema import Run
from kbench.report.comparison import comparison_csv, comparison_markdown
from kbench.report.markdown import run_markdown


@dataclass(frozen=True)
class Export:
    run: Callable[[Run], str]
    comparison: Callable[[Comparison], str]


EXPORTS = {
    "markdown": Export(run_markdown, comparison_markdown),
    "csv": Export(run_csv, comparison_csv),
    "json": Export(lambda run: run_json(run).decode(), indented_json),
}
