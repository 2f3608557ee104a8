"""Whether one result of a run is faster than another by more than its processes differ."""

import math

from kbench.records.schema import Result
from kbench.stats import intervals
from kbench.stats.noise import UNSTEADY_SHARE, Noise, is_unsteady


def clearly_faster(winner: Result, loser: Result, noise: Noise, least: float) -> bool:
    """`least` is the smallest share of the time that counts."""
    a, b = intervals.process_times(winner), intervals.process_times(loser)
    if not (a and b) or b.time_us - a.time_us <= max(noise.floor_us, a.time_us * least):
        return False
    drift = math.hypot(noise.drift_share, noise.drift_us / a.time_us)
    if evidence := intervals.unpaired(a, b, noise):
        return evidence.change > intervals.half_width(evidence, drift)
    # With one process nothing shows how much another would differ, so the usual figure has to stand for that.
    unsteady = UNSTEADY_SHARE * (is_unsteady(winner) or is_unsteady(loser))
    return math.log(b.time_us / a.time_us) > intervals.expected_half_width(a, b, noise, math.hypot(drift, unsteady))
