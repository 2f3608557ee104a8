"""The worker processes of one impl."""

from collections.abc import Callable, Iterable, Sequence

from kbench.engine.process import Worker, end_together
from kbench.records.failure import Failure, Rejected
from kbench.records.schema import Case
from kbench.worker.protocol import Configure, Done, Load, Loaded, Release, Request, WarmUp


class WorkerPool:
    """Workers stay alive from case to case and take turns. Where the device has no room for them all,
    `one_at_a_time` is set, and each turn gets a new process."""

    def __init__(self, start: Callable[[], Worker], load: Callable[[int], Load], *, one_at_a_time: bool) -> None:
        self._start, self._load = start, load
        self.one_at_a_time = one_at_a_time
        self.workers: dict[int, Worker] = {}
        self.loaded: Loaded | None = None
        self.import_failure: Rejected | None = None
        # The cases that the living workers have passed, since state from one can break the next.
        self.history: list[Case] = []
        # The number of the configuration that `kbench tune` is trying, and the one that each worker was last told.
        self.pinned: int | None = None
        self._told: dict[int, int] = {}

    @property
    def one_case_each(self) -> bool:
        """A worker cannot drop the graphs that a case made without dropping those that the import made."""
        return bool(self.loaded and self.loaded.compiled_at_import)

    def worker(self, number: int) -> Worker:
        if self.import_failure:
            raise self.import_failure
        if number not in self.workers:
            if self.one_at_a_time:
                self.end_workers()
            self.workers[number] = self._start()
            try:
                loaded = self.workers[number].ask(self._load(number), Loaded)
            except Rejected as rejection:
                if self.loaded is None:
                    failure, stage = rejection.failure, _stage(self._load(number), self.workers[number])
                    message = failure.message if failure.status == "skipped" else f"{stage}: {failure.message}"
                    self.import_failure = Rejected(failure.status, message)
                raise self.import_failure or rejection from None
            self.loaded = self.loaded or loaded
        for request in self._pinning(number):
            self.workers[number].post(request)
        return self.workers[number]

    def start_in_background(self, numbers: Iterable[int], warm_up: WarmUp) -> None:
        """Only once a first worker has imported the impl alone, in case the import builds something."""
        for number in numbers:
            if number not in self.workers and not self.one_at_a_time:
                self.workers[number] = self._start()
                requests: list[Request] = [self._load(number), *self._pinning(number), warm_up, Release()]
                for request in requests:
                    self.workers[number].post(request)

    def warm_up_in_background(self, numbers: Iterable[int], warm_up: WarmUp) -> None:
        """Also those that are running already."""
        for worker in self.workers.values():
            worker.post(warm_up)
            worker.post(Release())
        self.start_in_background(numbers, warm_up)

    def wait(self) -> None:
        """Nothing else may run while one worker tunes or is timed."""
        for worker in self.workers.values():
            worker.wait()

    def release_memory(self, number: int) -> None:
        self.workers[number].ask(Release(), Done)

    def end_workers(self) -> None:
        workers, self.workers, self.history, self._told = self.workers, {}, [], {}
        end_together(workers.values())

    def _pinning(self, number: int) -> list[Configure]:
        if self.pinned is None or self._told.get(number) == self.pinned:
            return []
        self._told[number] = self.pinned
        return [Configure(self.pinned)]


def _stage(load: Load, worker: Worker) -> str:
    """Where a worker was when it failed to load."""
    if not (load.op.constructs and worker.has_imported()):
        return "at import"
    return f"while constructing {load.op.constructs[load.impl != load.op.path]}"


def fall_back_to_one_worker(failure: Failure, pools: Sequence[WorkerPool]) -> bool:
    """The fallback for lack of memory. True if other workers may have taken it, so that a new try is worth while."""
    crowded = sum(len(pool.workers) for pool in pools) > 1
    if failure.status != "oom" or not crowded or all(pool.one_at_a_time for pool in pools):
        return False
    for pool in pools:
        pool.end_workers()
        pool.one_at_a_time = True
    return True
