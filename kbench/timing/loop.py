"""Calls back to back from Python, with one wait at the end: what an eager caller pays, host time included."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from kbench.devices.interface import Device, Timing
from kbench.stats.noise import LOOP_NOISE
from kbench.timing.held import set_cache
from kbench.timing.interface import Batching, Call, ReadyBatch, Setup, Stage, TimingMethod
from kbench.timing.stopping import median_within

_MOST_CALLS = 64
# The first calls find the CPU's caches full of the harness, and take several times as long. They are not timed.
_UNTIMED_SHARE = 0.25


def _sample(new_call: Callable[[], Call], setup: Setup) -> Timing:
    call = new_call()
    set_cache(call, setup)
    return call.run(setup.device.synchronize)


def _loop(device: Device, stages: Sequence[Stage], warm_up: Callable[[], object]) -> ReadyBatch:
    calls: list[Callable[[], Any]] = []
    untimed = min(math.ceil(_UNTIMED_SHARE * len(stages)), len(stages) - 1)

    def run_and_wait(these: Sequence[Callable[[], Any]]) -> list[Any]:
        returned = [call() for call in these]
        device.synchronize()
        return returned

    def timed() -> tuple[list[Any], Timing]:
        # After a wait here the GPU would idle until the next launch, which is a large share of a short loop.
        first, rest = [call() for call in calls[:untimed]], calls[untimed:]
        returned, timing = device.time(lambda: run_and_wait(rest))
        calls.clear()
        return first + returned, timing.per_call(len(rest))

    return ReadyBatch(lambda: calls.extend(stage() for stage in stages), timed)


LOOP = TimingMethod(
    name="loop",
    sample=_sample,
    enough=median_within(0.01, 0.0, least=5, most=30),
    label="loop from Python",
    noise=LOOP_NOISE,
    batching=Batching(_loop, _MOST_CALLS, advice="Look for memory that one call's work shares with the next one's"),
)
