"""Workers that start CUDA ahead of time, so that a job need only import the impl."""

import re
import time
from collections.abc import Callable, Iterable, Sequence

from kbench.engine.plan import Task
from kbench.engine.process import Launcher, Worker, end_together
from kbench.errors import UserError
from kbench.records.failure import Rejected
from kbench.records.schema import Environment
from kbench.worker.protocol import Prepare

_POLL_S = 0.02
# One that takes longer is given up, and an ordinary worker then reports what is wrong.
_PATIENCE_S = 60.0
_SETS_VARIABLES = re.compile(rb"\b(environb?|putenv|setenv)\b")


def can_use_idle_workers(sources: Iterable[bytes]) -> bool:
    """A variable that an impl sets at import must be there before CUDA starts."""
    return not any(map(_SETS_VARIABLES.search, sources))


def preparation(task: Task, environment: Environment, *, first: bool) -> Prepare:
    """A job's first worker is the one that checks."""
    job = task.job
    return Prepare(task.op.source(), job.method, environment, (task.op.test or job.cases)[0], job.mode, checks=first)


class IdleWorkers:
    """`prepared_for` stands for all that went into preparing them. They serve only a job with the same."""

    def __init__(self, launcher: Launcher, timeout_s: float) -> None:
        self._launcher, self._timeout_s = launcher, timeout_s
        self._prepared_for: object = None
        self.workers: list[Worker] = []

    def prepare(self, prepared_for: object, requests: Sequence[Prepare]) -> None:
        self.keep_for(prepared_for)
        for request in requests[len(self.workers) :]:
            self.workers.append(self._launcher(None, self._timeout_s))
            self.workers[-1].post(request)

    def keep_for(self, prepared_for: object) -> None:
        if prepared_for != self._prepared_for:
            self.end_workers()
        self._prepared_for = prepared_for

    def wait(self, interrupt: Callable[[], None]) -> None:
        """Until all are ready. One that failed is dropped without a word: its fault is not the next impl's."""
        deadline = time.monotonic() + _PATIENCE_S
        for worker in list(self.workers):
            while worker.busy(_POLL_S) and time.monotonic() < deadline:
                interrupt()
            if not _is_ready(worker):
                self.workers.remove(worker)
                worker.end()

    def take(self) -> Worker | None:
        return self.workers.pop(0) if self.workers else None

    def end_workers(self) -> None:
        workers, self.workers = self.workers, []
        end_together(workers)


def _is_ready(worker: Worker) -> bool:
    if worker.busy(0):
        return False
    try:
        worker.wait()
    except (Rejected, UserError):
        return False
    return not worker.gone()
