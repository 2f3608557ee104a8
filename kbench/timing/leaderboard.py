"""The method of GPU MODE's pmpp_v2 problems: overwrite the cache, and time the call straight after."""

from collections.abc import Callable, Sequence

from kbench.devices.interface import Timing
from kbench.records.schema import Finding
from kbench.stats.samples import mean_standard_error
from kbench.timing.interface import Call, Setup, TimingMethod
from kbench.units import time_text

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


def _host_bound(host_us: float) -> Finding:
    message = (
        f"took the host {time_text(host_us)} to launch, and the write of the cache had ended by then. So the GPU "
        "waited for Python inside the timer, as it would in the leaderboard's own harness, and this time depends on "
        "the host. --method held gives the GPU's time alone."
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
