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
    return math.log(b.time_us / a.time_us) > _half_width(a, b, noise, is_unsteady(winner) or is_unsteady(loser))


def log_range(result: Result, noise: Noise, least: float) -> tuple[float, float] | None:
    """Around the logarithm of its time. Two equally noisy results are in a clear order if theirs do not overlap."""
    if not (own := intervals.process_times(result)):
        return None
    needed = math.log1p(max(noise.floor_us / own.time_us, least))
    reach = max(needed, _half_width(own, own, noise, is_unsteady(result))) / 2
    return math.log(own.time_us) - reach, math.log(own.time_us) + reach


def _half_width(a: intervals.ProcessTimes, b: intervals.ProcessTimes, noise: Noise, unsteady: bool) -> float:
    drift = math.hypot(noise.drift_share, noise.drift_us / a.time_us)
    if evidence := intervals.unpaired(a, b, noise):
        return intervals.half_width(evidence, drift)
    # With one process nothing shows how much another would differ, so the usual figure has to stand for that.
    return intervals.expected_half_width(a, b, noise, math.hypot(drift, UNSTEADY_SHARE * unsteady))
