"""On the CPU only: how far a busy host, and not the code, can account for a slower time."""

import math
import statistics
from collections.abc import Iterable

from kbench.stats.samples import middle_mean

# The most that a row slows for each 1% that the host load probe does, and the noise in one process's probe.
_MOST_SENSITIVITY = 1.5
_PROBE_NOISE = 0.05

# For each process of a run, the logarithms of the probe's time and of the row's.
Probes = tuple[tuple[float, float], ...]


def host_load(probes: Probes) -> float:
    return middle_mean([probe for probe, _ in probes]) if probes else 0.0


def load_sensitivity(runs: Iterable[Probes]) -> float:
    """An upper bound on how far the row follows the probe, from the processes within each run."""
    xx = xy = yy = 0.0
    degrees = 0
    for probes in filter(None, runs):
        mean_x, mean_y = map(statistics.fmean, zip(*probes, strict=True))
        for x, y in probes:
            xx, xy, yy = xx + (x - mean_x) ** 2, xy + (x - mean_x) * (y - mean_y), yy + (y - mean_y) ** 2
        degrees += len(probes) - 1
    varied = xx - degrees * _PROBE_NOISE**2
    if varied <= 0 or degrees < 4:
        return _MOST_SENSITIVITY
    return min(_MOST_SENSITIVITY, _MOST_SENSITIVITY * (max(0, xy) + 3 * math.sqrt(xx * yy / degrees)) / varied)
