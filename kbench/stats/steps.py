"""The places where a series moves to another level, and what changed at each.

All figures are of the logarithm of a time, so 0.01 stands for about 1%.
"""

import math
import statistics
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from kbench.records.history import Reading, Series
from kbench.workflows.compare.differences import environment_differences

_LEAST = 0.02
# By device type: the least step in microseconds, and the least deviation of a run as a share and in microseconds.
_FLOORS = {"cuda": (0.2, 0.003, 0.06), "cpu": (1.0, 0.02, 0.0)}
# In deviations. One run alone has to be further out, since runs have heavy tails.
_CLEAR = 5.0
_CLEAR_ALONE = 12.0
# For normal noise, the median distance between neighbours in deviations.
_NEIGHBOURS = 0.954
_NEARBY = 10
_CODE = ("the impl's source", "a module that it imports", "the op's definition")

Logs = NDArray[np.float64]


class Step(Struct, kw_only=True):
    # Of the first run on the new level, among the series' timed readings.
    index: int
    run: str
    previous_run: str
    started: str
    before_us: float
    after_us: float
    change_pct: float
    from_commit: str | None
    to_commit: str | None
    # One of the two runs had changes that were not committed.
    dirty: bool
    # What differs between those two runs.
    code: list[str]
    environment: list[str]


def find_steps(series: Series) -> list[Step]:
    readings = series.timed
    if len(readings) < 2:
        return []
    logs = np.log([each.time_us or 1 for each in readings])
    least_us, share, noise_us = _FLOORS[readings[0].environment.device_type or "cuda"]
    typical_us = math.exp(np.median(logs))
    deviation = max(math.hypot(share, noise_us / typical_us), _deviation(readings, logs))
    # A night has measured these again in new processes, which is better evidence than any here.
    confirmed = _confirmed(readings)
    level = _without_blips(logs, deviation, confirmed)
    jumps = np.flatnonzero(np.abs(np.diff(level)) > _CLEAR * deviation) + 1
    bounds = [0, *sorted({*confirmed, *jumps.tolist()}), len(logs)]
    cuts = {cut for low, high in pairwise(bounds) for cut in (low, *_splits(level, low, high, deviation))} - {0}
    edited = {cut for cut in cuts if readings[cut - 1].code != readings[cut].code}
    kept = _pruned(level, sorted(cuts), deviation, max(_LEAST, least_us / typical_us), confirmed, edited)
    edges = [0, *kept, len(logs)]
    return [_step(readings, logs, low, cut, high) for low, cut, high in zip(edges, kept, edges[2:], strict=False)]


def _deviation(readings: Sequence[Reading], logs: Logs) -> float:
    """Of one run. Whatever scatters a run's samples, two modes or a busy host, also moves its median."""
    scatter = statistics.median(each.spread_pct or 0 for each in readings) / 100
    if len(logs) < 5:
        return scatter / 2
    return max(scatter / 3, float(np.median(np.abs(np.diff(logs)))) / _NEIGHBOURS)


def _confirmed(readings: Sequence[Reading]) -> set[int]:
    """Where a stretch of red nights starts."""
    judged = [(index, each.verdict) for index, each in enumerate(readings) if each.verdict]
    found = set()
    for (before, old), (index, new) in pairwise(judged):
        if new == "slower" and old != "slower":
            # It showed on the night before, and only became clear on this one.
            found.add(before if old == "inconclusive" and before else index)
    return found


def _without_blips(logs: Logs, deviation: float, confirmed: set[int]) -> Logs:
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


def _step(readings: Sequence[Reading], logs: Logs, low: int, cut: int, high: int) -> Step:
    old, new = readings[cut - 1], readings[cut]
    sides = (logs[max(low, cut - _NEARBY) : cut], logs[cut : min(high, cut + _NEARBY)])
    before_us, after_us = (math.exp(np.median(side)) for side in sides)
    hashes = zip(_CODE, old.code, new.code, strict=True)
    return Step(
        index=cut,
        run=new.run,
        previous_run=old.run,
        started=new.started,
        before_us=round(before_us, 3),
        after_us=round(after_us, 3),
        change_pct=round(100 * (after_us / before_us - 1), 2),
        from_commit=old.environment.git_commit,
        to_commit=new.environment.git_commit,
        dirty=bool(old.environment.git_dirty or new.environment.git_dirty),
        code=[name for name, was, now in hashes if was and now and was != now],
        environment=environment_differences(old.environment, new.environment),
    )
