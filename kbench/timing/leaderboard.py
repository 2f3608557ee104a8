"""The method of GPU MODE's pmpp_v2 problems: overwrite the cache, and time the call straight after."""

from collections.abc import Callable, Sequence

from kbench.devices.interface import Timing
from kbench.stats.samples import mean_standard_error
from kbench.timing.interface import Call, Setup, TimingMethod

_MIN_SAMPLES = 3
_MAX_SAMPLES = 100
_PRECISION = 0.001
_BUDGET_S = 10.0


def _sample(new_call: Callable[[], Call], setup: Setup) -> Timing:
    call = new_call()
    setup.device.synchronize()
    return call.run(setup.device.flush_by_writing)


def _enough(samples: Sequence[float], count: int | None, elapsed_s: float) -> bool:
    taken = len(samples)
    if count is not None and taken >= count:
        return True
    if taken < _MIN_SAMPLES:
        return False
    precise = count is None and mean_standard_error(samples) < _PRECISION
    return precise or taken >= _MAX_SAMPLES or elapsed_s > _BUDGET_S


LEADERBOARD = TimingMethod(
    name="leaderboard",
    sample=_sample,
    enough=_enough,
    label="pmpp_v2 leaderboard method",
    statistic="mean",
    has_warm_cache=False,
)
