"""Build and check every configuration of an impl, in as many workers as the machine has room for."""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator

from kbench.engine.job_runner import JobRunner
from kbench.engine.process import Worker, end_together
from kbench.records.failure import Failure, Rejected
from kbench.records.schema import Case
from kbench.system.memory import available_bytes
from kbench.worker.protocol import Check, Checked, Configure, Done, Reply, Request, WarmUp

_POLL_S = 0.005
_MOST_WORKERS = 32
# What a worker takes by itself, of the host's memory and of the GPU's, and then for each byte of a call's inputs.
_WORKER_BYTES = 1 << 30
_BYTES_PER_INPUT_BYTE = 12
# After any other, the worker's memory may hold anything.
_HARMLESS = ("error", "skipped")

Report = Callable[[int, Checked | Failure], None]


def workers_with_room(runner: JobRunner, case: Case, count: int) -> int:
    if runner.pool.one_at_a_time:
        return 1
    input_bytes = runner.pool.worker(0).ask(WarmUp(case), Done).input_bytes
    host, each = available_bytes() or math.inf, _WORKER_BYTES + _BYTES_PER_INPUT_BYTE * input_bytes
    room = min(host / _WORKER_BYTES, (runner.context.environment.memory_bytes or host) / 2 / each)
    cores = len(os.sched_getaffinity(0))
    return max(1, int(min(count, cores, room, _MOST_WORKERS)))


def check_all(runner: JobRunner, case: Case, count: int, workers: int, report: Report) -> None:
    """`report` gets each configuration's number and outcome as soon as that is known."""
    crowded: list[int] = []

    def unless_crowded(number: int, outcome: Checked | Failure) -> None:
        if isinstance(outcome, Failure) and outcome.status == "oom":
            crowded.append(number)
        else:
            report(number, outcome)

    if workers > 1:
        _Workers(runner, case, deque(range(count)), unless_crowded).run(workers)
    if alone := crowded if workers > 1 else range(count):
        runner.pool.end_workers()
        _Workers(runner, case, deque(alone), report).run(1)


class _Workers:
    """Each is driven by a generator that yields while it waits, since the fork server serves only one thread."""

    def __init__(self, runner: JobRunner, case: Case, waiting: deque[int], report: Report) -> None:
        self._runner, self._case, self._waiting, self._report = runner, case, waiting, report
        self._alive: set[Worker] = set()

    def run(self, count: int) -> None:
        busy = [self._work(process) for process in range(1, count + 1)]
        try:
            while busy := [each for each in busy if next(each, False)]:
                time.sleep(_POLL_S)
        except Exception:
            end_together(self._alive)
            raise
        except BaseException:
            # Ctrl-C may have cut a request to the fork server short, so it is asked nothing more.
            for worker in self._alive:
                worker.kill()
            raise
        end_together(self._alive)

    def _work(self, process: int) -> Iterator[bool]:
        runner, worker = self._runner, None
        while self._waiting:
            number, is_new = self._waiting.popleft(), worker is None
            is_loaded = not is_new
            try:
                if worker is None:
                    self._alive.add(worker := runner.context.launcher(runner.log, runner.settings.timeout_s))
                    yield from _answer(worker, runner.load(process))
                    is_loaded = True
                worker.post(Configure(number))
                checked = yield from _answer(worker, Check(self._case, runner.settings.seeds))
            except Rejected as rejection:
                failure = rejection.failure
                if worker and (failure.status not in _HARMLESS or not is_loaded):
                    self._alive.remove(worker)
                    worker.end()
                    worker = None
                    # An earlier configuration may have left the damage, so this one gets a new process too.
                    if not is_new and failure.status != "timeout":
                        self._waiting.appendleft(number)
                        continue
                self._report(number, failure)
            else:
                assert isinstance(checked, Checked)
                self._report(number, checked)


def _answer(worker: Worker, request: Request) -> Generator[bool, None, Reply | None]:
    worker.wait()
    worker.post(request)
    while not worker.is_due():
        yield True
    return worker.wait()
