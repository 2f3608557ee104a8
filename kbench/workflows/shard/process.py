"""One shard's process: it fills in the run file that it is given, on one device."""

import pkgutil
import signal
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from kbench.engine.context import open_context
from kbench.engine.execute import Steps, execute
from kbench.engine.progress import Progress
from kbench.errors import UserError
from kbench.records import store
from kbench.system import processes
from kbench.system.processes import python_running
from kbench.workflows.resume import config_of, tasks_of

# Takes the shard's file, its device, and the id of the process that it ends with, or 0.
ShardCommand = Callable[[Path, str, int], list[str]]


class ShardLauncher(Protocol):
    poll_s: float

    def start(self, files: Sequence[Path], command_for: ShardCommand) -> list[str]:
        """Gives each shard's place."""

    def running(self) -> bool: ...
    def stop(self) -> None: ...
    def log(self, index: int) -> Path: ...


def shard_command(out: Path, steps: Steps, file: Path, device: str, parent: int) -> list[str]:
    measure = f"{steps.measure.__module__}:{steps.measure.__qualname__}"
    return [*python_running(__name__), str(file), device, str(out), str(parent), measure]


def main() -> None:
    file, device, out, parent, measure = sys.argv[1:]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("it was stopped"))
    if int(parent):
        processes.signal_when_parent_dies(signal.SIGTERM, int(parent))
    path, progress = Path(file), Progress(lambda text: print(text, file=sys.stderr, flush=True))
    try:
        run = store.load(path)
        tasks, config = tasks_of(run), replace(config_of(run, device, Path(out)), log_suffix=f"-{path.stem}")
        with open_context(config, (task.op for task in tasks), progress.notice) as context:
            run.environment, run.limits = context.environment, context.roofline
            execute(run, path, context, tasks, progress, Steps(measure=pkgutil.resolve_name(measure)))
    except UserError as error:
        sys.exit(str(error))
