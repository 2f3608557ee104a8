"""What a workflow tells its caller while it works."""

import contextlib
from pathlib import Path

from kbench.records.schema import Case, Job, Result, Run
from kbench.text import Notice


class Progress:
    """This one passes on notices only. It keeps the run, which is the caller's way to it after an interruption."""

    def __init__(self, warn: Notice = lambda _: None) -> None:
        # Unlike a notice, a warning is shown even by a caller that is quiet.
        self.warn = warn
        self.run: Run | None = None
        self.path: Path | None = None

    def notice(self, text: str) -> None:
        self.warn(text)

    def showing(self) -> contextlib.AbstractContextManager[None]:
        """Encloses the measuring, during which a terminal shows a progress bar."""
        return contextlib.nullcontext()

    def began(self, run: Run, path: Path, rows: int) -> None:
        self.run, self.path = run, path

    def working(self, job: Job, case: Case) -> None:
        pass

    def step(self, text: str, done: int, total: int) -> None:
        """For work that gives no rows until it ends."""

    def finished(self, result: Result) -> None:
        pass
