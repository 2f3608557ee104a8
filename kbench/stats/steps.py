"""Step detection: the places where a series of times moves to another level.

All figures are of the logarithm of a time, so 0.01 stands for about 1%.
"""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from kbench.stats.noise import Noise

_LEAST = 0.02
# In deviations. One run alone has to be further out, since runs have heavy tails.
_CLEAR = 5.0
_CLEAR_ALONE = 12.0
# For normal noise, the median distance between neighbours in deviations.
_NEIGHBOURS = 0.954

Logs = NDArray[np.float64]


def step_indices(
    times_us: NDArray[np.float64], scatter: float, noise: Noise, confirmed: set[int], edited: set[int]
) -> list[int]:
    """Where each new level starts. `confirmed` are known to be steps, and at `edited` the code changed."""
    logs = np.log(times_us)
    typical_us = math.exp(np.median(logs))
    deviation = max(math.hypot(noise.drift_share, noise.drift_us / typical_us), _deviation(logs, scatter))
    level = _without_outliers(logs, deviation, confirmed)
    jumps = np.flatnonzero(np.abs(np.diff(level)) > _CLEAR * deviation) + 1
    bounds = [0, *sorted({*confirmed, *jumps.tolist()}), len(logs)]
    cuts = {cut for low, high in pairwise(bounds) for cut in (low, *_splits(level, low, high, deviation))} - {0}
    return _pruned(level, sorted(cuts), deviation, max(_LEAST, noise.floor_us / typical_us), confirmed, edited & cuts)


def _deviation(logs: Logs, scatter: float) -> float:
    """Of one run. Whatever scatters a run's samples, two modes or a busy host, also moves its median."""
    if len(logs) < 5:
        return scatter / 2
    return max(scatter / 3, float(np.median(np.abs(np.diff(logs)))) / _NEIGHBOURS)


def _without_outliers(logs: Logs, deviation: float, confirmed: set[int]) -> Logs:
    """A run that stands apart from both its neighbours is no level."""
    level = logs.copy()
    middle = np.median([logs[:-2], logs[1:-1], logs[2:]], axis=0)
    level[1:-1] = np.where(np.abs(logs[1:-1] - middle) > 3 * deviation, middle, logs[1:-1])
    level[list(confirmed)] = logs[list(confirmed)]
    return level


def _splits(level: Logs, low: int, high: int, deviation: float) -> list[int]:
    """Binary segmentation: cut where the two sides' means differ most clearly, and go on with each side."""
    found, parts = [], [(low, high)]
    while parts:
        low, high = parts.pop()
        if (count := high - low) > 1:
            sums, left = np.cumsum(level[low:high]), np.arange(1, count)
            scores = np.abs(sums[:-1] - left * sums[-1] / count) / np.sqrt(left * (count - left) / count)
            if scores.max() > _CLEAR * deviation:
                found.append(cut := low + 1 + int(scores.argmax()))
                parts += [(low, cut), (cut, high)]
    return found


def _pruned(
    level: Logs, cuts: list[int], deviation: float, least: float, confirmed: set[int], edited: set[int]
) -> list[int]:
    """Drop the weakest cut until every one is both clear and large enough."""
    sums = np.concatenate([[0], np.cumsum(level)])
    while cuts:
        edges = np.array([0, *cuts, len(level)])
        counts = np.diff(edges)
        sizes = np.abs(np.diff(np.diff(sums[edges]) / counts))
        alone = (np.minimum(counts[:-1], counts[1:]) == 1) & ~np.isin(cuts, list(edited))
        needed = np.where(alone, _CLEAR_ALONE, _CLEAR) * deviation * np.sqrt(1 / counts[:-1] + 1 / counts[1:])
        strengths = np.where(np.isin(cuts, list(confirmed)), np.inf, sizes / np.maximum(needed, least))
        if strengths.min() >= 1:
            break
        del cuts[int(strengths.argmin())]
    return cuts
