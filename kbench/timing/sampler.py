"""How long to hold the stream, which samples to keep, and when there are enough of them."""

import statistics
import time

from kbench.devices.nvidia.gpu import Device, Lap
from kbench.records.schema import Finding, Method, Process, Telemetry
from kbench.stats.samples import mean_error, median_error, merge_telemetry

MIN_SAMPLES = 5
SETTLED_SAMPLES = 15
MAX_SAMPLES = 100
# Processes differ from one another by more than these, so more samples in one of them would buy nothing.
PRECISION = 0.003
PRECISION_US = 0.04
BUDGET_S = 0.3

BOARD_MIN_SAMPLES = 3
BOARD_PRECISION = 0.001
BOARD_BUDGET_S = 10.0

_HOLD_MARGIN_US = 200.0
_MAX_HOLD_US = 100_000.0
# A call that waits for the GPU outlasts any hold, so a long one only wastes time.
_BLOCKING_HOLD_US = 5000.0
_MISSES_IN_A_ROW = 4
_TELEMETRY_EVERY_S = 0.01


class Pacer:
    """What is known about one call, and lasts from one series of its samples to the next."""

    def __init__(self, device: Device, method: Method, host_us: float) -> None:
        self.device, self.method = device, method
        self.blocking = False
        self.last_reading = 0.0
        self.state: Telemetry | None = None
        self._usual_hold_us = min(2 * host_us + _HOLD_MARGIN_US, _MAX_HOLD_US)

    def hold_us(self, misses: int) -> float:
        if self.blocking:
            return min(self._usual_hold_us, _BLOCKING_HOLD_US)
        return min(self._usual_hold_us * 3.0**misses, _MAX_HOLD_US)


class Series:
    """`count` samples, or as many as precision and the budget call for."""

    def __init__(self, pacer: Pacer, count: int | None = None) -> None:
        self._pacer, self._count, self._began = pacer, count, time.perf_counter()
        self.samples: list[float] = []
        self.misses = 0
        self._discarded = 0
        self._host: list[float] = []
        self._paces: list[float | None] = []
        self._readings: list[Telemetry | None] = []

    def enough(self) -> bool:
        samples, count = self.samples, self._count
        taken, elapsed_s = len(samples), time.perf_counter() - self._began
        if self._pacer.method.name == "leaderboard":
            if taken < BOARD_MIN_SAMPLES:
                return False
            precise = mean_error(samples) < BOARD_PRECISION if count is None else taken >= count
            return precise or taken >= MAX_SAMPLES or elapsed_s > BOARD_BUDGET_S
        if count is not None:
            return taken >= count or (taken >= MIN_SAMPLES and elapsed_s > 4 * BUDGET_S)
        if taken >= MAX_SAMPLES or (taken >= MIN_SAMPLES and elapsed_s > BUDGET_S):
            return True
        if taken < SETTLED_SAMPLES:
            return False
        return median_error(samples) <= max(PRECISION, PRECISION_US / statistics.median(samples))

    def add(self, lap: Lap) -> None:
        """Straight after the device has finished the call, so that the clock that is read is the call's."""
        pacer, elapsed_us = self._pacer, lap.elapsed_us()
        if time.perf_counter() - pacer.last_reading > _TELEMETRY_EVERY_S:
            self._readings.append(pacer.device.read_clock())
            self._paces.append(pacer.device.pace_us())
            pacer.last_reading = time.perf_counter()
        if lap.held or pacer.blocking or pacer.method.name == "leaderboard":
            self.samples.append(round(elapsed_us, 3))
            self._host.append(lap.host_us)
            self.misses = 0
        else:
            # The hold ran out before all was queued, so this sample may hold the host's delay.
            self._discarded, self.misses = self._discarded + 1, self.misses + 1
            pacer.blocking = self.misses == _MISSES_IN_A_ROW

    def process(self, tuning: dict[str, str]) -> Process:
        pace_us = round(statistics.median(known), 1) if (known := list(filter(None, self._paces))) else None
        return Process(self.samples, round(statistics.median(self._host), 1), self._discarded, tuning, pace_us)

    def telemetry(self) -> Telemetry | None:
        # These queries are slow, and a live comparison asks for many short turns.
        self._pacer.state = self._pacer.state or self._pacer.device.read_state()
        return merge_telemetry([*self._readings, self._pacer.state])

    def findings(self) -> list[Finding]:
        if not self._pacer.blocking and self._discarded <= max(2, len(self.samples) // 3):
            return []
        message = (
            "waits for the GPU inside the call (.item(), .cpu(), synchronize(), empty_cache()) or queues more than "
            "the stream takes. Host time after that point is in the figure. Remove the wait if you can."
            if self._pacer.blocking
            else "kept the host busy past the hold in many calls, which were left out. Look for a wait or an "
            "allocation that only some calls make."
        )
        return [Finding("host-sync", message)]
