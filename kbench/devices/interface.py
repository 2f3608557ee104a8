"""All that differs between devices: the clock, the cache flush, memory and telemetry."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from kbench.records.schema import Telemetry

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Timing:
    """One call's readings. The device's time is known only once the device has caught up."""

    host_us: float
    # The whole call was queued before the device reached its start event, so no host time is in the figure.
    queued_in_time: bool
    elapsed_us: Callable[[], float]
    calls: int = 1

    def per_call(self, calls: int) -> "Timing":
        return Timing(self.host_us / calls, self.queued_in_time, lambda: self.elapsed_us() / calls, calls)


# Records the device's work that a function queues, without doing it, and gives a function that does it.
Capture = Callable[[Callable[[], object]], Callable[[], object]]


class Device(Protocol):
    # Where the impl's tensors are, and where the harness makes inputs and answers.
    target: "torch.device"
    home: "torch.device"
    has_streams: bool
    # Set by a worker once a case has run out of memory, until `release_memory`. See worker/low_memory.py.
    low_memory: bool
    cache_bytes: int
    peak_bytes_per_us: float | None

    def synchronize(self) -> None: ...

    def flush(self) -> None:
        """Evict everything from the cache by reading, which leaves no dirty lines."""

    def flush_by_writing(self) -> None:
        """Evict it as GPU MODE's harness does."""

    def block(self, duration_us: float) -> None:
        """Launch the blocking kernel, which keeps the stream busy for at least this long."""

    def time(self, call: Callable[[], Any]) -> tuple[Any, Timing]: ...

    def graph_capture(self) -> contextlib.AbstractContextManager[Capture]:
        """The graphs that are captured inside share their memory, and are to be replayed in that order."""

    def harness_memory(self) -> contextlib.AbstractContextManager[None]:
        """Allocate apart from the impl, so that it is never handed a block that held an answer."""

    def poisoned_free_memory(self) -> contextlib.AbstractContextManager[None]:
        """Have torch.empty() give large values, and not the zeros that it often gives by luck."""

    def watch_peak(self) -> Callable[[], int | None]: ...
    def free_bytes(self) -> int | None: ...
    def release_memory(self) -> None: ...
    def read_clock(self) -> Telemetry | None: ...
    def read_state(self) -> Telemetry | None: ...
    def probe_host_load(self) -> float | None: ...
