"""kbench's own method: flush the cache, then queue the whole call behind a blocking kernel."""

import statistics
from collections.abc import Callable, Sequence

from kbench.devices.interface import Timing
from kbench.stats.samples import median_standard_error
from kbench.timing.interface import Call, Setup, TimingMethod

MIN_SAMPLES = 5
MAX_SAMPLES = 100
# With fewer, the samples say too little about their own spread.
_SAMPLES_FOR_PRECISION = 15
# Processes differ from one another by more than these, so more samples in one of them would buy nothing.
_PRECISION = 0.003
_PRECISION_US = 0.04
_BUDGET_S = 0.3


def _sample(new_call: Callable[[], Call], setup: Setup) -> Timing:
    call = new_call()
    _set_cache(call, setup)
    return call.run(lambda: setup.device.block(setup.block_us))


def _set_cache(call: Call, setup: Setup) -> None:
    warm_up = call.prepare_warm_up() if setup.cache == "warm" else None
    # A warm cache starts with a flush too, which writes back the lines that making the inputs left dirty.
    setup.device.flush()
    if warm_up:
        warm_up()


def _enough(samples: Sequence[float], count: int | None, elapsed_s: float) -> bool:
    taken = len(samples)
    if count is not None:
        return taken >= count or (taken >= MIN_SAMPLES and elapsed_s > 4 * _BUDGET_S)
    if taken >= MAX_SAMPLES or (taken >= MIN_SAMPLES and elapsed_s > _BUDGET_S):
        return True
    if taken < _SAMPLES_FOR_PRECISION:
        return False
    return median_standard_error(samples) <= max(_PRECISION, _PRECISION_US / statistics.median(samples))


HELD = TimingMethod(name="held", sample=_sample, enough=_enough, blocks=True, cpu_name="host")
