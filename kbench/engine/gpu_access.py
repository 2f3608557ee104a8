"""A job's use of the GPU: it may share it while it builds and checks, and has it to itself while it times."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from kbench.engine.logs import Log
from kbench.engine.process import Launcher, Worker
from kbench.errors import UserError
from kbench.problems.impls import Impl
from kbench.problems.sources import impl_sources
from kbench.records.failure import Failure, Rejected
from kbench.worker.protocol import NO_FLOAT64, Checked, Reply, UseGpu

# These tune inside a library's C++, where a worker cannot see it begin.
_TUNES_UNSEEN = re.compile(rb"\bbenchmark\s*=\s*True|cudaEventElapsedTime|cuEventElapsedTime|\bcudnnFind")
# What lack of memory looks like where it is not called that.
_MAYBE_MEMORY = re.compile(r"SIGKILL|(?i:out of memory)|_STATUS_(NOT_INITIALIZED|INTERNAL_ERROR)")


class RunAlone(Exception):
    """What went wrong may be the doing of other workers, so the job is to start again without them."""


class _Cancelled(Exception):
    pass


class Cancellation(threading.Event):
    """Set by the thread that waits for a job, to end the one that runs it."""

    def interrupt(self) -> None:
        if self.is_set():
            raise _Cancelled


class GpuAccess:
    """This one is for a job that has the GPU to itself from start to end."""

    overlaps = False

    def shared(self) -> None:
        """From here on the job times nothing."""

    def exclusive(self) -> None:
        """Returns once nothing else runs on the GPU."""

    def other_workers(self) -> int:
        """How many of kbench's processes have the GPU open besides this job's."""
        return 0


def can_overlap(impl: Impl) -> bool:
    with contextlib.suppress(UserError, OSError):
        return not any(map(_TUNES_UNSEEN.search, impl_sources(impl).values()))
    return True


@dataclass(eq=False)
class OverlappingAccess(GpuAccess):
    """It begins as shared. The job's workers have to come from `start_worker`."""

    launcher: Launcher
    # Changes the caller's lock to exclusive or back, and waits until it has it.
    switch: Callable[[bool], None]
    # Raises if the job is to end.
    interrupt: Callable[[], None]
    count_others: Callable[[], int]
    _workers: list[Worker] = field(default_factory=list)
    _asking: set[Worker] = field(default_factory=set)
    _is_exclusive: bool = False

    overlaps = True

    def start_worker(self, log: Log | None, timeout_s: float) -> Worker:
        worker = self.launcher(log, timeout_s)
        worker.assign(log, self.interrupt, self._hear)
        self._workers = [*self.workers(), worker]
        return worker

    def workers(self) -> list[Worker]:
        return [worker for worker in self._workers if not worker.has_ended()]

    def shared(self) -> None:
        self._become(exclusive=False)

    def exclusive(self) -> None:
        for worker in self.workers():
            if worker not in self._asking:
                worker.wait()
        self._become(exclusive=True)

    def other_workers(self) -> int:
        return self.count_others()

    def _become(self, *, exclusive: bool) -> None:
        if exclusive != self._is_exclusive:
            with self._workers_stopped():
                self.switch(exclusive)
            self._is_exclusive = exclusive

    def _hear(self, worker: Worker, message: Reply) -> None:
        match message:
            case UseGpu(exclusive):
                self._asking.add(worker)
                try:
                    (self.exclusive if exclusive else self.shared)()
                except Rejected:  # It is another worker's, and this one is left half-way.
                    raise RunAlone from None
                self._asking.remove(worker)
            case Failure(status, text) if status == "oom" or _MAYBE_MEMORY.search(text):
                raise RunAlone
            case Checked(findings=findings) if NO_FLOAT64 in findings:
                raise RunAlone

    @contextlib.contextmanager
    def _workers_stopped(self) -> Iterator[None]:
        """An impl's own threads and processes would otherwise go on while another impl is timed."""
        for worker in self.workers():
            worker.suspend()
        try:
            yield
        finally:
            for worker in self.workers():
                worker.resume()
