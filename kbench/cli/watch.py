"""`kbench run --watch`."""

from pathlib import Path
from typing import NoReturn

from kbench.cli import output
from kbench.cli.plot import write_plot
from kbench.cli.progress import TerminalProgress
from kbench.engine.config import RunConfig
from kbench.errors import UserError
from kbench.records.schema import Run
from kbench.records.versions import VersionReport
from kbench.report.watch import best_text, version_text
from kbench.workflows.dispatch import is_several
from kbench.workflows.watch.run import watch
from kbench.workflows.watch.versions import Versions


def refuse_with_watch(device: str, *, slurm: bool, resume: bool, as_json: bool) -> None:
    if resume:
        raise UserError("--watch starts a new run on each save, so it cannot go with --resume")
    if slurm:
        raise UserError("--watch measures on this machine, so it cannot go with --slurm. Start it under `srun --pty`.")
    if is_several(device):
        raise UserError(f"--watch compares versions on one GPU, so it cannot go with --device {device}")
    if as_json:
        raise UserError(
            "--json prints one document, and --watch has no end. Read each round with `kbench show --json`."
        )


def watch_and_print(config: RunConfig, plot: Path | None) -> NoReturn:
    def show(reports: list[VersionReport]) -> None:
        output.emit("\n".join(["", *(version_text(each, output.width(), colour=output.colour()) for each in reports)]))

    def draw(run: Run) -> None:
        try:
            write_plot(run, plot, lambda _: None)
        except UserError as error:
            output.say(f"kbench: {error}")

    versions: Versions = {}
    try:
        # Off a terminal, a line for each result would say everything twice.
        watch(config, TerminalProgress(lines=False), versions, show, draw)
    finally:
        if lines := [line for own in versions.values() if len(own) > 1 for line in best_text(own)]:
            output.emit("\n".join(["", *lines]))
