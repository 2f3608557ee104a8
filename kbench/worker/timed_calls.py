"""Timed calls. Each has new inputs, and each one's output is checked."""

import statistics

from kbench.timing.sampler import Pacer, Series
from kbench.units import size_text, time_text
from kbench.worker.builds import tuned_configs
from kbench.worker.case_runner import Bench, Call, Draw
from kbench.worker.protocol import Rejected, Timed
from kbench.worker.staging import floor, staged_call

_EXACT_EVERY = 10


class Sampler:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        bench.require_support()
        call = bench.warm_up()
        self._pacer = Pacer(bench.device, bench.rig.method, call.lap.host_us)
        self._timed_calls = 0
        self._tuning = tuned_configs(bench.rig.folder)
        self._floor = floor(bench, call)

    def take(self, count: int | None) -> Timed:
        bench, series = self.bench, Series(self._pacer, count)
        while not series.enough():
            if bench.has_exact_inputs and self._timed_calls % _EXACT_EVERY == 2:
                # Made like any other, so that a kernel cannot be careful only while it is being checked. Its
                # values are not the op's usual ones, so its time is not kept.
                bench.accept(self._timed_call(bench.draw(exact=True), 0), " (timed)")
            call = self._timed_call(bench.draw(), series.misses)
            series.add(call.lap)
            bench.accept(call, " (timed)")
            del call
        self._require_possible(statistics.median(series.samples))
        findings = [*bench.findings.values(), *series.findings()]
        return Timed(series.process(self._tuning), bench.take_accuracy(), findings, series.telemetry())

    def _timed_call(self, draw: Draw, misses: int) -> Call:
        self._timed_calls += 1
        return staged_call(self.bench, draw, self._pacer.hold_us(misses))

    def _require_possible(self, median_us: float) -> None:
        moved, floor_us = self._floor
        if median_us < floor_us:
            raise Rejected(
                "invalid",
                f"took {time_text(median_us)}, but moving {size_text(moved)} from a cold cache takes at least "
                f"{time_text(floor_us)} on this device. Part of the work escaped the timer, or the op's work() "
                "declares too many bytes.",
            )
