"""The `--plot` of `run` and `show`."""

from pathlib import Path

from kbench.cli import output
from kbench.errors import UserError
from kbench.records.schema import Run


def check_plot(path: Path | None) -> None:
    if path and path.suffix.lower() not in (".png", ".svg"):
        raise UserError(f"--plot {path}: the name must end in .png or .svg")
    output.check_file("--plot", path)


def write_plot(run: Run, path: Path | None, *, quiet: bool = False) -> None:
    if path:
        # matplotlib takes most of a second to import.
        from kbench.report.pictures.curves import curves_picture

        output.write_file(path, curves_picture(run, path.suffix.lower()[1:]), quiet=quiet)
