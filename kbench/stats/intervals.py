"""The change between two results, and the interval around it. docs/compare.md gives the reasoning.

All variances are of the logarithm of a time, so 0.01 stands for about 1%.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from kbench.records.schema import Result
from kbench.stats.noise import Noise
from kbench.stats.samples import squared_deviations, trimmed_mean

# The chance that any unchanged row of a table is called slower or faster.
FALSE_ALARMS = 0.005
# The chance that one row's interval misses the true change, half of it on each side.
MISSES = 0.02
PAIRS_PER_ROUND = 4

# Drift is known only roughly, and now and then one kernel moves several times as far as the rest.
_DRIFT_DF = 10
# Stopping early only leaves rows inconclusive, and bounds the time for a huge table.
_HOLM_ROUNDS = 12
# No clock gives a time outside these, and the arithmetic below would overflow on one.
_LEAST_US, _MOST_US = 1e-6, 1e15


@dataclass(frozen=True)
class ProcessTimes:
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
    # The share of the row's false-alarm rate that this round of a live comparison may use.
    round_share: float = 1.0


def has_times(result: Result) -> bool:
    return any(_possible_samples(result))


def process_times(result: Result) -> ProcessTimes | None:
    figures = [trimmed_mean(group) for group in _possible_samples(result)]
    if not figures:
        return None
    sampling = sum((standard_error / mean) ** 2 for mean, standard_error in figures) / len(figures)
    return ProcessTimes([math.log(mean) for mean, _ in figures], sampling)


def unpaired(a: ProcessTimes, b: ProcessTimes, noise: Noise) -> Evidence | None:
    if min(len(a.logs), len(b.logs)) < 2:
        return None
    df = len(a.logs) + len(b.logs) - 2
    change = sum(b.logs) / len(b.logs) - sum(a.logs) / len(a.logs)
    observed = (squared_deviations(a.logs) + squared_deviations(b.logs)) / df
    expected = (_expected(a, noise) + _expected(b, noise)) / 2
    return Evidence(change, observed, df, expected, 1 / len(a.logs) + 1 / len(b.logs))


def paired(a: ProcessTimes, b: ProcessTimes, noise: Noise) -> Evidence | None:
    changes = [second - first for first, second in zip(a.logs, b.logs, strict=False)]
    pairs = len(changes)
    if pairs < 2:
        return None
    # These shares add up to 1 however many rounds are taken, so stopping at the first clear one costs nothing more.
    rounds = math.ceil(pairs / PAIRS_PER_ROUND)
    expected = _expected(a, noise) + _expected(b, noise)
    observed = squared_deviations(changes) / (pairs - 1)
    return Evidence(sum(changes) / pairs, observed, pairs - 1, expected, 1 / pairs, 1 / (rounds * (rounds + 1)))


def half_width(row: Evidence, drift: float, chance: float = MISSES) -> float:
    """`drift` is the deviation between runs that none of their processes shows."""
    tail = chance * row.round_share / 2
    # A few processes can agree by luck, or because the timer has steps. What is expected of them only ever widens.
    variance = max(row.observed, (row.expected + row.df * row.observed) / (1 + row.df))
    # Each part has its own quantile. That errs on the wide side whichever of the two dominates.
    return math.hypot(_quantile(row.df, tail) * math.sqrt(variance * row.weight), _quantile(_DRIFT_DF, tail) * drift)


def expected_half_width(a: ProcessTimes, b: ProcessTimes, noise: Noise, drift: float) -> float:
    """For results of one process each."""
    return _quantile(_DRIFT_DF, MISSES / 2) * math.sqrt(_expected(a, noise) + _expected(b, noise) + drift**2)


def clear_rows(table: Sequence[tuple[Evidence, float]], rows: int) -> set[int]:
    """Which of these rows, each with its drift, have clearly changed.

    Every row is a chance for a false alarm, so they share one allowance. By Holm's rule, a row that is found to have
    changed gives its share back to the rest.
    """
    clear: set[int] = set()
    for _ in range(_HOLM_ROUNDS):
        chance = FALSE_ALARMS / max(1, rows - len(clear))
        unclear = ((index, *each) for index, each in enumerate(table) if index not in clear)
        found = {index for index, row, drift in unclear if abs(row.change) > half_width(row, drift, chance)}
        if not found:
            break
        clear |= found
    return clear


def _possible_samples(result: Result) -> Iterator[list[float]]:
    """The samples of each process, unless a clock could not have given them."""
    groups = _by_process(result) if result.time_us and result.time_us > 0 else []
    return (group for group in groups if group and _LEAST_US < min(group) <= max(group) < _MOST_US)


def _by_process(result: Result) -> list[list[float]]:
    counts = [len(process.samples_us) for process in result.processes]
    if not counts or sum(counts) != len(result.samples_us):
        return [result.samples_us or [result.time_us or 0.0]]
    return [result.samples_us[start:end] for start, end in pairwise(accumulate(counts, initial=0))]


def _expected(each: ProcessTimes, noise: Noise) -> float:
    return (noise.process_us / each.time_us) ** 2 + noise.process_share**2 + each.sampling


@functools.cache
def _quantile(df: int, tail: float) -> float:
    # scipy takes longer to import than most commands take to run.
    from scipy import special

    return -float(special.stdtrit(df, tail))
