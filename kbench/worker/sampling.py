"""Timed calls. Each has new inputs, and each one's output is checked."""

import statistics
import time

from kbench.analysis.summary import mean_error, median_error, merge_telemetry
from kbench.protocol import Rejected, Timed
from kbench.records.schema import Finding, Process, Telemetry
from kbench.units import size_text, time_text
from kbench.worker.bench import Bench, Call, Draw
from kbench.worker.builds import tuned_configs
from kbench.worker.staging import floor, staged_call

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
_EXACT_EVERY = 10


class Sampler:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        bench.require_support()
        call = bench.warm_up()
        self._usual_hold_us = min(2 * call.lap.host_us + _HOLD_MARGIN_US, _MAX_HOLD_US)
        self._blocking = False
        self._timed_calls = 0
        self._last_reading = 0.0
        self._state: Telemetry | None = None
        self._tuning = tuned_configs(bench.rig.folder)
        self._floor = floor(bench, call)

    def take(self, count: int | None) -> Timed:
        bench, began = self.bench, time.perf_counter()
        samples: list[float] = []
        host: list[float] = []
        paces: list[float | None] = []
        readings, discarded, misses = [], 0, 0
        while not self._enough(samples, count, time.perf_counter() - began):
            if bench.has_exact_inputs and self._timed_calls % _EXACT_EVERY == 2:
                # Made like any other, so that a kernel cannot be careful only while it is being checked. Its
                # values are not the op's usual ones, so its time is not kept.
                bench.accept(self._timed_call(bench.draw(exact=True), 0), " (timed)")
            call = self._timed_call(bench.draw(), misses)
            elapsed_us = call.lap.elapsed_us()
            if time.perf_counter() - self._last_reading > _TELEMETRY_EVERY_S:
                readings.append(bench.device.read_clock())
                paces.append(bench.device.pace_us())
                self._last_reading = time.perf_counter()
            bench.accept(call, " (timed)")
            if call.lap.held or self._blocking or bench.rig.method.name == "leaderboard":
                samples.append(round(elapsed_us, 3))
                host.append(call.lap.host_us)
                misses = 0
            else:
                # The hold ran out before all was queued, so this sample may hold the host's delay.
                discarded, misses = discarded + 1, misses + 1
                self._blocking = misses == _MISSES_IN_A_ROW
            del call
        self._require_possible(statistics.median(samples))
        pace_us = round(statistics.median(known), 1) if (known := list(filter(None, paces))) else None
        process = Process(samples, round(statistics.median(host), 1), discarded, self._tuning, pace_us)
        findings = [*bench.findings.values(), *self._sync_findings(process)]
        # These queries are slow, and a live comparison asks for many short turns.
        self._state = self._state or bench.device.read_state()
        return Timed(process, bench.take_accuracy(), findings, merge_telemetry([*readings, self._state]))

    def _timed_call(self, draw: Draw, misses: int) -> Call:
        self._timed_calls += 1
        hold_us = min(self._usual_hold_us * 3**misses, _MAX_HOLD_US)
        if self._blocking:
            hold_us = min(self._usual_hold_us, _BLOCKING_HOLD_US)
        return staged_call(self.bench, draw, hold_us)

    def _enough(self, samples: list[float], count: int | None, elapsed_s: float) -> bool:
        taken = len(samples)
        if self.bench.rig.method.name == "leaderboard":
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

    def _require_possible(self, median_us: float) -> None:
        moved, floor_us = self._floor
        if median_us < floor_us:
            raise Rejected(
                "invalid",
                f"took {time_text(median_us)}, but moving {size_text(moved)} from a cold cache takes at least "
                f"{time_text(floor_us)} on this device. Part of the work escaped the timer, or the op's work() "
                "declares too many bytes.",
            )

    def _sync_findings(self, process: Process) -> list[Finding]:
        if not self._blocking and process.discarded <= max(2, len(process.samples_us) // 3):
            return []
        message = (
            "waits for the GPU inside the call (.item(), .cpu(), synchronize(), empty_cache()) or queues more than "
            "the stream takes. Host time after that point is in the figure. Remove the wait if you can."
            if self._blocking
            else "kept the host busy past the hold in many calls, which were left out. Look for a wait or an "
            "allocation that only some calls make."
        )
        return [Finding("host-sync", message)]
