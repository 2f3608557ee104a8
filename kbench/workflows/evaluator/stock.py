"""The idle workers of an evaluator. A thread of their own starts them, and ends those that were used."""

import weakref
from concurrent.futures import Executor, Future

from kbench.devices.nvidia import nvml
from kbench.engine.context import RunContext
from kbench.engine.idle_workers import IdleWorkers, preparation
from kbench.engine.lock import gpu_lock
from kbench.engine.plan import Task
from kbench.engine.process import Worker, end_together

# Nothing can be timed while workers get ready, and a dozen take little longer than one does.
_MOST_WORKERS = 12
_MOST_JOBS = 8
_WORKER_BYTES = 640 << 20
_MEMORY_SHARE = 0.1

_all: "weakref.WeakSet[Stock]" = weakref.WeakSet()


def idle_workers_on(uuid: str | None) -> int:
    """Of all this program's evaluators."""
    return sum(len(each.checkers) + len(each.samplers) for each in list(_all) if each.uuid == uuid)


class Stock:
    def __init__(self, context: RunContext, like: Task, thread: Executor) -> None:
        self._context, self._like, self._thread = context, like, thread
        self.uuid, self._processes = context.environment.uuid, context.config.settings.processes
        room = min(_MOST_WORKERS, _MEMORY_SHARE * (context.environment.memory_bytes or 0) / _WORKER_BYTES)
        self._jobs = min(_MOST_JOBS, max(1, int(room / self._processes))) * (not nvml.allows_one_process(self.uuid))
        # Those for a job's first worker, which checks, and for its others. Only the thread adds to them.
        self.checkers: list[Worker] = []
        self.samplers: list[Worker] = []
        self._work: Future[None] = thread.submit(self._renew, [])
        self.wait()
        _all.add(self)

    def take(self, *, first: bool) -> Worker | None:
        workers = self.checkers if first else self.samplers
        if not workers:
            self.wait()
        while workers and workers[0].gone():
            workers.pop(0).end()
        return workers.pop(0) if workers else None

    def renew(self, used: list[Worker]) -> None:
        for worker in used:
            worker.kill()
        self._work = self._thread.submit(self._renew, used)

    def wait(self) -> None:
        self._work.result()

    def empty(self) -> None:
        self.wait()
        workers, self.checkers, self.samplers = [*self.checkers, *self.samplers], [], []
        end_together(workers)

    def _renew(self, used: list[Worker]) -> None:
        end_together(used)
        if self.checkers and len(self.samplers) >= self._processes - 1:
            return
        context, count = self._context, self._jobs - len(self.checkers)
        checkers, samplers = (IdleWorkers(context.launcher, context.config.settings.timeout_s) for _ in range(2))
        checking, sampling = (preparation(self._like, context.environment, first=first) for first in (True, False))
        with gpu_lock(self.uuid, timing=False, notice=lambda _: None):
            checkers.prepare(None, [checking] * count)
            samplers.prepare(None, [sampling] * (self._jobs * (self._processes - 1) - len(self.samplers)))
            for each in (checkers, samplers):
                each.wait(lambda: None)
        self.checkers += checkers.workers
        self.samplers += samplers.workers
