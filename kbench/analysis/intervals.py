"""The change between two results, and the interval around it. docs/compare.md gives the reasoning.

All variances are of the logarithm of a time, so 0.01 stands for about 1%.
"""

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from scipy import special

from kbench.records.schema import Result

# The chance that a whole table holds an interval that misses the true change.
ALPHA = 0.005
PAIRS_PER_LOOK = 4

# What is known of the noise beforehand counts for this many processes, until a row shows it to be far too low.
_PRIOR_DF = 4
_PRIOR_REFUTED = 4.0
_MIN_ROWS_TO_POOL = 5
# Drift is known only roughly, and now and then one kernel moves several times as far as the rest.
_DRIFT_DF = 10


@dataclass(frozen=True)
class Clock:
    """How much processes that run the same code differ, and the least change that means anything."""

    noise_us: float
    noise_share: float
    floor_us: float


# Measured on H100s: see results/h100.json. Medians of short kernels move in steps of about 0.12 us.
GPU_CLOCK = Clock(noise_us=0.06, noise_share=0.0025, floor_us=0.2)
HOST_CLOCK = Clock(noise_us=1.0, noise_share=0.02, floor_us=1.0)


@dataclass(frozen=True)
class Side:
    """A result as one figure for each process."""

    logs: list[float]
    # The variance of one such figure that the scatter of its own samples accounts for.
    sampling: float

    @property
    def time_us(self) -> float:
        return math.exp(sum(self.logs) / len(self.logs))


@dataclass(frozen=True)
class Evidence:
    """One row. The change's variance is `weight` times a variance that was both `observed` and `expected`."""

    change: float
    observed: float
    df: int
    expected: float
    weight: float
    # The share of the row's false-alarm rate that this look at it may spend.
    look_share: float = 1.0


def side(result: Result) -> Side | None:
    groups = [group for group in _by_process(result) if group and min(group) > 0]
    if not groups or not result.time_us or result.time_us < 0:
        return None
    figures = [trimmed_mean(group) for group in groups]
    sampling = sum((error / mean) ** 2 for mean, error in figures) / len(figures)
    return Side([math.log(mean) for mean, _ in figures], sampling)


def trimmed_mean(samples: Sequence[float]) -> tuple[float, float]:
    """The mean of the middle 80%, and its standard error.

    A call of two launches takes one of two times about 1 us apart, and a median jumps between the two.
    """
    count = len(samples)
    cut = max(1, count // 10) if count >= 3 else 0
    kept = sorted(samples)[cut : count - cut]
    total = sum(kept)
    if len(kept) < 2:
        return total, 0.0
    winsorised = kept + [kept[0], kept[-1]] * cut
    centre = sum(winsorised) / count
    squares = math.dist(winsorised, [centre] * count) ** 2
    return total / len(kept), math.sqrt(squares / (len(kept) * (len(kept) - 1)))


def unpaired(a: Side, b: Side, clock: Clock) -> Evidence | None:
    if min(len(a.logs), len(b.logs)) < 2:
        return None
    df = len(a.logs) + len(b.logs) - 2
    change = sum(b.logs) / len(b.logs) - sum(a.logs) / len(a.logs)
    observed = (_squares(a.logs) + _squares(b.logs)) / df
    expected = (_expected(a, clock) + _expected(b, clock)) / 2
    return Evidence(change, observed, df, expected, 1 / len(a.logs) + 1 / len(b.logs))


def paired(a: Side, b: Side, clock: Clock) -> Evidence | None:
    changes = [second - first for first, second in zip(a.logs, b.logs, strict=False)]
    pairs = len(changes)
    if pairs < 2:
        return None
    # These shares add up to 1 however many looks are taken, so stopping at the first clear one costs nothing more.
    look = math.ceil(pairs / PAIRS_PER_LOOK)
    expected = _expected(a, clock) + _expected(b, clock)
    observed = _squares(changes) / (pairs - 1)
    return Evidence(sum(changes) / pairs, observed, pairs - 1, expected, 1 / pairs, 1 / (look * (look + 1)))


def table_noise(table: Sequence[Evidence]) -> float:
    """How many times the expected variance this table's rows show. A calm table earns no narrower intervals."""
    if len(table) < _MIN_ROWS_TO_POOL:
        return 1.0
    return max(1.0, statistics.median(row.observed / row.expected / _median_variance(row.df) for row in table))


def half_width(row: Evidence, rows: int, noise: float, drift: float) -> float:
    """`noise` comes from table_noise, and `drift` is the deviation between runs that no process of theirs shows."""
    expected, tail = noise * row.expected, ALPHA / rows * row.look_share / 2
    df = row.df if row.observed > _PRIOR_REFUTED * expected else row.df + _PRIOR_DF
    variance = max(row.observed, (_PRIOR_DF * expected + row.df * row.observed) / (_PRIOR_DF + row.df))
    # Each part has its own quantile. That errs on the wide side whichever of the two dominates.
    return math.hypot(_quantile(df, tail) * math.sqrt(variance * row.weight), _quantile(_DRIFT_DF, tail) * drift)


def _by_process(result: Result) -> list[list[float]]:
    counts = [len(process.samples_us) for process in result.processes]
    if not counts or sum(counts) != len(result.samples_us):
        return [result.samples_us or [result.time_us or 0.0]]
    return [result.samples_us[start:end] for start, end in pairwise(accumulate(counts, initial=0))]


def _expected(each: Side, clock: Clock) -> float:
    return (clock.noise_us / each.time_us) ** 2 + clock.noise_share**2 + each.sampling


def _squares(values: Sequence[float]) -> float:
    return math.dist(values, [sum(values) / len(values)] * len(values)) ** 2


@functools.cache
def _quantile(df: int, tail: float) -> float:
    return -float(special.stdtrit(df, tail))


@functools.cache
def _median_variance(df: int) -> float:
    """The median of a sample variance, as a share of the true one."""
    return float(special.chdtri(df, 0.5)) / df
