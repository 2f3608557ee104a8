"""The lock by which overlapping jobs take turns: any number of them build and check, or a single one times."""

import threading
from collections import deque
from collections.abc import Callable

_POLL_S = 0.1


class ReadersWriterLock:
    """Writers go in one after another once the last reader has left, and readers wait until no writer is left.

    Checks take far longer than timing does, so this waits for them once, and not once for each job that is timed.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._readers: set[object] = set()
        self._writers: deque[object] = deque()
        self._writing = False

    def start_reading(self, holder: object, interrupt: Callable[[], None]) -> None:
        """For a new holder. A stream of these that never write must not keep the writers waiting."""
        with self._changed:
            self._wait(lambda: not self._writers or len(self._writers) < len(self._readers), interrupt)
            self._readers.add(holder)

    def read(self, holder: object, interrupt: Callable[[], None]) -> None:
        with self._changed:
            self.release(holder)
            self._wait(lambda: not self._writing, interrupt)
            self._readers.add(holder)

    def write(self, holder: object, interrupt: Callable[[], None]) -> None:
        with self._changed:
            self.release(holder)
            self._writers.append(holder)
            self._wait(lambda: not self._readers and self._writers[0] is holder, interrupt)
            self._writing = True

    def release(self, holder: object) -> None:
        with self._changed:
            self._readers.discard(holder)
            if holder in self._writers:
                self._writers.remove(holder)
            self._writing &= bool(self._writers)
            self._changed.notify_all()

    def _wait(self, is_over: Callable[[], bool], interrupt: Callable[[], None]) -> None:
        while not self._changed.wait_for(is_over, _POLL_S):
            interrupt()
