"""The sampling loop. Impls, `kbench.measure` and the roofline are all timed by it."""

import functools
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec import Struct

from kbench.devices.interface import Device, Timing
from kbench.records.results import merge_telemetry
from kbench.records.schema import Accuracy, Finding, Method, Process, Telemetry
from kbench.timing.interface import Call, Setup
from kbench.timing.methods import timing_method

HOST_SYNC = "host-sync"

_BLOCK_MARGIN_US = 200.0
_MAX_BLOCK_US = 100_000.0
# A call that waits for the GPU outlasts any blocking kernel, so a long one only wastes time.
_HOST_SYNC_BLOCK_US = 5000.0
_LATE_IN_A_ROW = 4
_TELEMETRY_EVERY_S = 0.01


class Samples(Struct, tag=True):
    """What one process measured in one turn."""

    process: Process
    findings: list[Finding]
    telemetry: Telemetry | None
    accuracy: Accuracy | None = None


@dataclass
class _Readings:
    samples_us: list[float] = field(default_factory=list)
    host_us: list[float] = field(default_factory=list)
    clocks: list[Telemetry | None] = field(default_factory=list)
    host_loads_us: list[float] = field(default_factory=list)
    calls: int = 1
    late: int = 0
    discarded: int = 0
    late_in_a_row: int = 0


def block_us_for(host_us: float) -> float:
    """Long enough for the host to queue a call that took it `host_us` before."""
    return min(2 * host_us + _BLOCK_MARGIN_US, _MAX_BLOCK_US)


class Sampler:
    """It lasts from one turn to the next, so that a call that waits for the GPU is found out only once."""

    def __init__(self, device: Device, method: Method, block_us: float, *, telemetry: bool = True) -> None:
        self._device, self._cache, self._block_us = device, method.cache, block_us
        self._method = timing_method(method)
        self._next_reading = 0.0 if telemetry else math.inf
        # These queries are slow, and a live comparison asks for many short turns.
        self._read_state = functools.cache(device.read_state) if telemetry else lambda: None
        self.waits_for_gpu = False

    def take(self, new_call: Callable[[], Call], count: int | None = None, most: int | None = None) -> Samples:
        """`count` samples, or as many as the method's stopping criterion calls for, up to `most`."""
        readings, began = _Readings(), time.perf_counter()
        while not self._method.enough(readings.samples_us, count, time.perf_counter() - began):
            self._sample(new_call, readings)
            if len(readings.samples_us) == most:
                break
        host_us = round(statistics.median(readings.host_us), 1)
        load_us = round(statistics.median(readings.host_loads_us), 1) if readings.host_loads_us else None
        process = Process(readings.samples_us, host_us, readings.discarded, pace_us=load_us, calls=readings.calls)
        return Samples(process, self._findings(readings), merge_telemetry([*readings.clocks, self._read_state()]))

    def _sample(self, new_call: Callable[[], Call], readings: _Readings) -> None:
        # They go when this returns: a large case has no room for the tensors of two samples.
        calls: list[Call] = []

        def remembered() -> Call:
            calls.append(new_call())
            return calls[-1]

        longest_us = _HOST_SYNC_BLOCK_US if self.waits_for_gpu else _MAX_BLOCK_US
        block_us = min(self._block_us * 3.0**readings.late_in_a_row, longest_us)
        timing = self._method.sample(remembered, Setup(self._device, self._cache, block_us))
        if all(call.gives_sample for call in calls):
            self._record(timing, readings)
        for call in calls:
            call.check()

    def _record(self, timing: Timing, readings: _Readings) -> None:
        """Straight after the device has finished the call, so that the clock that is read is the call's."""
        elapsed_us = timing.elapsed_us()
        if time.perf_counter() > self._next_reading:
            readings.clocks.append(self._device.read_clock())
            readings.host_loads_us += filter(None, [self._device.probe_host_load()])
            self._next_reading = time.perf_counter() + _TELEMETRY_EVERY_S
        if timing.queued_in_time or self.waits_for_gpu or not self._method.blocks:
            readings.samples_us.append(round(elapsed_us, 3))
            readings.host_us.append(timing.host_us)
            readings.calls, readings.late_in_a_row = timing.calls, 0
            readings.late += not timing.queued_in_time
        else:
            # The blocking kernel ended before all was queued, so this sample may include the host's delay.
            readings.discarded += 1
            readings.late_in_a_row = (readings.late_in_a_row + 1) % _LATE_IN_A_ROW
            self.waits_for_gpu = not readings.late_in_a_row

    def _findings(self, readings: _Readings) -> list[Finding]:
        if self._method.when_late and readings.late > len(readings.samples_us) // 3:
            return [self._method.when_late(statistics.median(readings.host_us))]
        if not self.waits_for_gpu and readings.discarded <= max(2, len(readings.samples_us) // 3):
            return []
        message = (
            "waits for the GPU inside the call (.item(), .cpu(), synchronize(), empty_cache()) or queues more than "
            "the stream takes. Host time after that point is in the figure. Remove the wait if you can."
            if self.waits_for_gpu
            else "kept the host busy for longer than the blocking kernel in many calls, which were left out. Look for "
            "a wait or an allocation that only some calls make."
        )
        return [Finding(HOST_SYNC, message)]


@dataclass
class UncheckedCall:
    """A function that brings its own inputs, and whose result nobody knows."""

    device: Device
    function: Callable[[], object]
    gives_sample: bool = True

    def prepare_warm_up(self) -> Callable[[], object]:
        return self.run

    def prepare_other_call(self) -> Callable[[], Timing]:
        return self.run

    def run(self, before: Callable[[], None] = lambda: None) -> Timing:
        before()
        _output, timing = self.device.time(self.function)
        self.device.synchronize()
        return timing

    def check(self) -> None:
        pass
