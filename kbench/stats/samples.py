"""Reduce the readings of one result to its figures."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from kbench.records.schema import Accuracy, Telemetry

# For normal samples, the interquartile range and the median's standard error in standard deviations.
_IQR = 1.349
_MEDIAN_ERROR = 1.253


def spread(samples: Sequence[float]) -> float | None:
    """Half the interquartile range, as a share of the median."""
    if len(samples) < 2:
        return None
    low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
    return (high - low) / 2 / median if median > 0 else None


def median_error(samples: Sequence[float]) -> float:
    """The median's standard error, as a share of it. Outliers do not inflate it."""
    share = spread(samples)
    return math.inf if share is None else _MEDIAN_ERROR * 2 * share / _IQR / math.sqrt(len(samples))


def middle_mean(values: Sequence[float]) -> float:
    """Without the outer fifths, or one at each end. Unlike a median it does not move in the timer's steps."""
    cut = max(len(values) // 5, len(values) > 2)
    return statistics.fmean(sorted(values)[cut : len(values) - cut])


def mean_error(samples: Sequence[float]) -> float:
    return statistics.stdev(samples) / math.sqrt(len(samples)) / statistics.fmean(samples)


def worst_accuracy(parts: Sequence[Accuracy]) -> Accuracy:
    return Accuracy(
        sum(part.calls for part in parts),
        _known(max, (part.max_abs_error for part in parts)),
        _known(max, (part.max_rel_error for part in parts)),
        _known(max, (part.tolerance_used_pct for part in parts)),
    )


def merge_telemetry(readings: Iterable[Telemetry | None]) -> Telemetry | None:
    """The range of the SM clock, every throttle reason seen, and the worst of each other figure."""
    parts = [reading for reading in readings if reading is not None]
    if not parts:
        return None
    return Telemetry(
        sm_clock_min_mhz=_known(min, (part.sm_clock_min_mhz for part in parts)),
        sm_clock_max_mhz=_known(max, (part.sm_clock_max_mhz for part in parts)),
        memory_clock_mhz=_known(min, (part.memory_clock_mhz for part in parts)),
        temperature_c=_known(max, (part.temperature_c for part in parts)),
        power_w=_known(max, (part.power_w for part in parts)),
        throttle_reasons=_known(_union, (part.throttle_reasons for part in parts)),
        memory_used_bytes=_known(max, (part.memory_used_bytes for part in parts)),
        gpu_processes=_known(max, (part.gpu_processes for part in parts)),
    )


def _union(groups: list[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(sorted(set().union(*groups)))


def _known(combine: Callable[[list[Any]], Any], values: Iterable[Any]) -> Any:
    known = [value for value in values if value is not None]
    return combine(known) if known else None
