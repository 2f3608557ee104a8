"""The worker processes of one impl."""

from collections.abc import Callable

from kbench.engine.process import Worker, end_together
from kbench.records.schema import Case
from kbench.worker.protocol import Load, Loaded, Rehearse, Rejected, Release


class Crew:
    """Workers stay alive from case to case and take turns. Where the card cannot hold them all, `alone` is set and
    each turn gets a new process."""

    def __init__(self, start: Callable[[], Worker], load: Callable[[int], Load], *, alone: bool) -> None:
        self._start, self._load = start, load
        self.alone = alone
        self.workers: dict[int, Worker] = {}
        self.loaded: Loaded | None = None
        self.import_failure: Rejected | None = None
        # The cases that the living workers have run, since state from one can break the next.
        self.history: list[Case] = []

    def worker(self, index: int) -> Worker:
        if self.import_failure:
            raise self.import_failure
        if index not in self.workers:
            if self.alone:
                self.dismiss()
            self.workers[index] = self._start()
            try:
                loaded = self.workers[index].ask(self._load(index), Loaded)
            except Rejected as rejection:
                if self.loaded is None:
                    failed = rejection.failed
                    message = failed.message if failed.status == "skipped" else f"at import: {failed.message}"
                    self.import_failure = Rejected(failed.status, message)
                raise self.import_failure or rejection from None
            self.loaded = self.loaded or loaded
        return self.workers[index]

    def call_up(self, size: int, case: Case, *, with_impl: bool = False) -> None:
        """Start the other workers in the background. The first imports alone, in case the import builds something."""
        self.worker(0)
        for index in range(1, 1 if self.alone else size):
            self.recruit(index, Rehearse(case, with_impl))

    def recruit(self, index: int, rehearsal: Rehearse) -> None:
        if index not in self.workers:
            self.workers[index] = self._start()
            for request in (self._load(index), rehearsal, Release()):
                self.workers[index].post(request)

    def settle(self) -> None:
        """Nothing else may run while one worker tunes or is timed."""
        for worker in self.workers.values():
            worker.settle()

    def release(self, index: int) -> None:
        self.workers[index].post(Release())
        self.workers[index].settle()

    def dismiss(self) -> None:
        workers, self.workers, self.history = self.workers, {}, []
        end_together(workers.values())
