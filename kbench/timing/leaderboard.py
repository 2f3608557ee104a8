"""The method of GPU MODE's pmpp_v2 problems: overwrite the cache, and time the call straight after."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

from kbench.devices.interface import Timing
from kbench.records.schema import Finding
from kbench.stats.samples import mean_standard_error
from kbench.timing.interface import Call, Setup, SingleCall, TimingMethod
from kbench.units import time_text

_MIN_SAMPLES = 3
_MAX_SAMPLES = 100
_PRECISION = 0.001
_BUDGET_S = 10.0


def _sample(new_call: Callable[[], Call], setup: Setup) -> Timing:
    """kbench's checks leave the CPU's caches colder than the leaderboard's do, which doubles the time for a launch.

    It would then outlast the write, and the GPU's wait would be in the time. So another call goes first.
    """
    call, device, in_time = cast(SingleCall, new_call()), setup.device, []
    other_call = None if device.low_memory else call.prepare_other_call()

    def before() -> None:
        if other_call:
            device.flush_by_writing()
            in_time.append(other_call().queued_in_time)
        device.flush_by_writing()

    device.synchronize()
    timing = call.run(before)
    return replace(timing, queued_in_time=timing.queued_in_time and all(in_time))


def _enough(samples: Sequence[float], count: int | None, elapsed_s: float) -> bool:
    taken = len(samples)
    if count is not None and taken >= count:
        return True
    if taken < _MIN_SAMPLES:
        return False
    precise = count is None and mean_standard_error(samples) < _PRECISION
    return precise or taken >= _MAX_SAMPLES or elapsed_s > _BUDGET_S


def _host_bound(host_us: float) -> Finding:
    message = (
        f"takes the host {time_text(host_us)} to launch, and at times longer than the write that is meant to hide "
        "that. The leaderboard counts any wait of the GPU for Python, so its own time may be higher than this, and "
        "differ from run to run. Launch from less Python, or go by --method held."
    )
    return Finding("host-bound", message)


LEADERBOARD = TimingMethod(
    name="leaderboard",
    sample=_sample,
    enough=_enough,
    label="pmpp_v2 leaderboard method",
    statistic="mean",
    when_late=_host_bound,
    has_warm_cache=False,
)
