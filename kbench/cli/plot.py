"""The `--plot` of `run` and `show`."""

from pathlib import Path

from kbench.cli import output
from kbench.errors import UserError
from kbench.records.schema import Run
from kbench.system.outputs import check_file, write_file
from kbench.text import Notice


def check_plot(path: Path | None) -> None:
    if path and path.suffix.lower() not in (".png", ".svg"):
        raise UserError(f"--plot {path}: the name must end in .png or .svg")
    check_file("--plot", path)


def write_plot(run: Run, path: Path | None, notice: Notice = output.say) -> None:
    if path:
        # matplotlib takes most of a second to import.
        from kbench.report.pictures.curves import curves_picture

        write_file(path, curves_picture(run, path.suffix.lower()[1:]), notice)
