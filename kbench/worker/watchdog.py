"""How the parent tells a hanging impl from slow work of the harness."""

import contextlib
import mmap
import time
from collections.abc import Callable, Iterator


class Watchdog:
    """Shared bytes that say since when the worker has been in the impl's code or its own, and if the import is over.

    The time-out then applies to the impl alone, and nothing has to wake the parent while a call is being timed.
    """

    SIZE = 16

    def __init__(self, descriptor: int) -> None:
        self._value = memoryview(mmap.mmap(descriptor, self.SIZE)).cast("d")
        self._now, self._paused_s = time.monotonic, 0.0
        self.after_impl: Callable[[], None] = lambda: None

    @contextlib.contextmanager
    def in_impl(self) -> Iterator[None]:
        self._value[0] = self._now()
        try:
            yield
        finally:
            self._value[0] = -self._now()
            self.after_impl()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For a wait that is not of the impl's making."""
        before, began = self._value[0], self._now()
        self._value[0] = -began
        yield
        self._paused_s += (waited := self._now() - began)
        self._value[0] = before + waited if before > 0 else -self._now()

    def clock(self) -> float:
        """In seconds, without the pauses."""
        return self._now() - self._paused_s

    def close(self) -> None:
        """The mapping holds a descriptor, and a failure's traceback may hold this for as long as the run lasts."""
        self._value = memoryview(bytearray(self._value)).cast("d")

    def mark_imported(self) -> None:
        self._value[1] = 1

    def has_imported(self) -> bool:
        return bool(self._value[1])

    def read(self) -> tuple[bool, float]:
        value = self._value[0]
        return value > 0, abs(value)
