"""Take samples until their median is precise, or the time is spent."""

import statistics
from collections.abc import Callable, Sequence

from kbench.stats.samples import median_standard_error

_MIN_SAMPLES = 5
_BUDGET_S = 0.3


def median_within(
    share: float, time_us: float, *, least: int, most: int
) -> Callable[[Sequence[float], int | None, float], bool]:
    """A stopping criterion. With fewer than `least`, the samples say too little about their own spread."""

    def enough(samples: Sequence[float], count: int | None, elapsed_s: float) -> bool:
        taken = len(samples)
        if count is not None:
            return taken >= count or (taken >= _MIN_SAMPLES and elapsed_s > 4 * _BUDGET_S)
        if taken >= most or (taken >= _MIN_SAMPLES and elapsed_s > _BUDGET_S):
            return True
        return taken >= least and median_standard_error(samples) <= max(share, time_us / statistics.median(samples))

    return enough
