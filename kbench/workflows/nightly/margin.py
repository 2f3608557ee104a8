"""How far one row may lie from its baseline tonight. docs/nightly.md gives the reasoning.

All figures are of the logarithm of a time, so 0.01 stands for about 1%.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile

from kbench.records.comparison import Verdict
from kbench.records.schema import Environment, Result
from kbench.stats.intervals import GPU_CLOCK, HOST_CLOCK, side
from kbench.stats.samples import middle_mean
from kbench.workflows.compare.drift import UNSTEADY, is_unsteady

# A suspect is measured again in rounds of this many new processes.
ROUND = 6
MAX_REMEASURED = 4 * ROUND

# One night's deviation, beyond what its processes show. Set from runs on H100s.
_ONE_CARD = 0.0025
_OTHER_CARD, _OTHER_CARD_US = 0.008, 0.1
_HOST = 0.01
# Means over many processes do not move in the timer's steps, so this is below a comparison's floor.
_FLOOR_US = 0.1
# The most that the nights which agree with a baseline may lie from it.
_AGREEMENT = 0.1
# The most that a row slows for each 1% that the host's pace does, and the noise in one process's pace.
_PACE_TIMES = 1.5
_PACE_NOISE = 0.05


@dataclass(frozen=True)
class _Bar:
    """How many deviations a change must clear: of its processes' mean, of a usual night, and of a noisy row's."""

    processes: float
    night: float
    noisy: float


# Nights have heavy tails, and a year holds tens of thousands of rows. Few are edited, or are high twice running.
_EDITED = _Bar(3.5, 3.0, 3.0)
_TWICE = _Bar(4.5, 7.0, 3.5)
_ONCE = _Bar(5.5, 14.0, 4.5)


@dataclass(frozen=True)
class Point:
    """One row on one night."""

    level: float
    processes: int
    # Of its processes' figures around their mean.
    squares: float
    # The level of those that measured it again, and their number.
    fresh_level: float | None
    fresh: int
    code: tuple[str | None, ...]
    software: tuple[str | None, ...]
    # None on the CPU.
    card: str | None
    launches: int
    # The deviation that its findings, or on the CPU the scatter of its samples, lead one to expect.
    unsteadiness: float
    # On the CPU: each process's pace and figure.
    paced: tuple[tuple[float, float], ...]
    verdict: str | None

    @property
    def pace(self) -> float:
        return middle_mean([pace for pace, _ in self.paced]) if self.paced else 0.0


@dataclass(frozen=True)
class Assessment:
    verdict: Verdict
    change: float
    margin: float
    noisy: bool
    # More processes could still change the verdict.
    suspect: bool


def point(result: Result, environment: Environment) -> Point | None:
    figures = side(result) if result.status == "pass" else None
    if figures is None:
        return None
    logs, on_host = figures.logs, environment.device_type == "cpu"
    fresh = logs[-result.remeasured :] if result.remeasured else []
    paces = [math.log(process.pace_us) for process in result.processes if process.pace_us]
    scatter = (result.spread_pct or 0) / 200 if on_host else 0.0
    return Point(
        # One odd process among three must not move it: a baseline keeps its error for good.
        level=middle_mean(logs),
        processes=len(logs),
        squares=math.dist(logs, [sum(logs) / len(logs)] * len(logs)) ** 2,
        fresh_level=middle_mean(fresh) if fresh else None,
        fresh=len(fresh),
        code=(result.impl_hash, result.imports_hash),
        software=(environment.driver, environment.cuda, environment.cudnn, environment.torch, environment.triton),
        card=None if on_host else environment.uuid or "",
        launches=sum(each.count for each in result.kernels or ()) or 1,
        unsteadiness=max(scatter, UNSTEADY * is_unsteady(result)),
        paced=tuple(zip(paces, logs, strict=True)) if len(paces) == len(logs) else (),
        verdict=result.verdict,
    )


def edited(tonight: Point, before: Point) -> bool:
    return (tonight.code, tonight.software) != (before.code, before.software)


def assess(tonight: Point, base: Point, past: Sequence[Point], threshold: float, edited_rows: int) -> Assessment:
    """`past` is the recent nights, oldest first. `edited_rows` counts the rows that differ from the night before."""
    time_us, last = math.exp(base.level), past[-1] if past else replace(base, verdict=None)
    process = _process_deviation([*past, base, tonight], tonight, time_us)
    sway = _sway([*past, base, tonight])
    usual = _usual_night(tonight, base, time_us)
    unusual = max(_seen_at_night(past, process, sway), tonight.unsteadiness, base.unsteadiness)
    shift, nights, known = _settled(base, past, math.hypot(process / math.sqrt(base.processes), usual))
    least = max(math.log1p(threshold), (HOST_CLOCK.floor_us if base.card is None else _FLOOR_US) / time_us)
    # A busy host slows everything, and the fixed work that is timed beside each sample says by how much.
    load = sway * (tonight.pace - base.pace) if tonight.paced and base.paced else 0.0

    def reach(bar: _Bar, processes: int) -> float:
        between = max(bar.night * usual, bar.noisy * unusual) * math.sqrt(1 + 1 / nights)
        return math.hypot(bar.processes * process * math.sqrt(1 / processes + 1 / known), between)

    def margin(bar: _Bar, processes: int) -> float:
        return max(least, shift + reach(bar, processes) + max(0, load))

    bar = _TWICE if last.verdict in ("inconclusive", "slower") else _ONCE
    if edited(tonight, last):
        bar = min(bar, _for_edited(edited_rows), key=lambda each: reach(each, tonight.processes))
    limit = margin(bar, tonight.processes)
    if last.verdict == "slower" and not edited(tonight, last):
        # A regression must come at least half-way back before it counts as gone.
        red = [each.level for each in takewhile(lambda each: each.verdict == "slower", reversed(past))]
        limit = min(limit, max(least, (statistics.median(red) - base.level + shift) / 2 + max(0, load)))
    # The first processes were picked out for being slow, so the new ones must show it by themselves too.
    change = min(tonight.level, math.inf if tonight.fresh_level is None else tonight.fresh_level) - base.level
    error = process / math.sqrt(tonight.processes)
    watched = min(limit, margin(_TWICE, tonight.processes))
    attainable = min(limit, margin(bar, tonight.processes - tonight.fresh + MAX_REMEASURED))

    verdict: Verdict = "inconclusive" if change > watched else "same"
    if change > limit and tonight.fresh:
        verdict = "slower"
    elif change < min(-least, shift - reach(_ONCE, tonight.processes) + min(0, load)):
        verdict = "faster"
    could_be = not tonight.fresh and change > watched
    could_be |= change > least / 2 and change + 2.5 * error > attainable
    return Assessment(
        verdict=verdict,
        change=change,
        margin=limit,
        noisy=_ONCE.noisy * unusual > max(least, _ONCE.night * usual, _ONCE.processes * process / math.sqrt(3)),
        suspect=could_be and verdict != "slower" and tonight.fresh < MAX_REMEASURED,
    )


def _for_edited(rows: int) -> _Bar:
    """A new driver, or an edit of a shared helper, gives every row its chance of a false alarm on one night."""
    share = min(1, max(0, math.log(max(rows, 1) / 8) / math.log(100)))
    return _Bar(
        _EDITED.processes + share * (_ONCE.processes - _EDITED.processes),
        _EDITED.night + share * (_ONCE.night - _EDITED.night),
        _EDITED.noisy + share * (_ONCE.noisy - _EDITED.noisy),
    )


def _process_deviation(points: Sequence[Point], tonight: Point, time_us: float) -> float:
    """Pooled over the nights but for the worst tenth. What the clock leads one to expect counts as one more night."""
    clock = HOST_CLOCK if tonight.card is None else GPU_CLOCK
    expected = (clock.noise_us / time_us) ** 2 * tonight.launches + clock.noise_share**2
    ranked = sorted(
        (each for each in points if each.processes > 1), key=lambda each: each.squares / (each.processes - 1)
    )
    kept = ranked[: len(ranked) - len(ranked) // 10]
    pooled = (2 * expected + sum(each.squares for each in kept)) / (2 + sum(each.processes - 1 for each in kept))
    return math.sqrt(pooled)


def _usual_night(tonight: Point, base: Point, time_us: float) -> float:
    if tonight.card is None:
        return _HOST
    return _ONE_CARD if tonight.card == base.card else math.hypot(_OTHER_CARD, _OTHER_CARD_US / time_us)


def _sway(points: Sequence[Point]) -> float:
    """An upper bound on how far the row follows the host's pace, from the processes within each night."""
    xx = xy = yy = 0.0
    degrees = 0
    for each in (each for each in points if each.paced):
        mean_x, mean_y = map(statistics.fmean, zip(*each.paced, strict=True))
        for x, y in each.paced:
            xx, xy, yy = xx + (x - mean_x) ** 2, xy + (x - mean_x) * (y - mean_y), yy + (y - mean_y) ** 2
        degrees += len(each.paced) - 1
    varied = xx - degrees * _PACE_NOISE**2
    if varied <= 0 or degrees < 4:
        return _PACE_TIMES
    return min(_PACE_TIMES, _PACE_TIMES * (max(0, xy) + 3 * math.sqrt(xx * yy / degrees)) / varied)


def _seen_at_night(past: Sequence[Point], process: float, sway: float) -> float:
    """From the falls between nights of the same code. A rise that has not come back may be a regression, and must not
    excuse itself. For independent nights, the mean square of the falls is one night's variance."""
    pairs = ((old, new) for old, new in pairwise(past) if not edited(new, old))
    falls = sorted(max(0, old.level - new.level - sway * max(0, old.pace - new.pace)) for old, new in pairs)
    if not falls:
        return 0.0
    if len(falls) >= 8:
        falls[-1] = falls[-2]  # One fall among many nights is more likely a repair than noise.
    return math.sqrt(max(0, sum(fall**2 for fall in falls) / len(falls) - process**2 / 3))


def _settled(base: Point, past: Sequence[Point], error: float) -> tuple[float, int, int]:
    """The baseline is one noisy night itself. Gives where the nights that agree with it lie, their number, and that
    of their processes."""
    band = min(7 * error, _AGREEMENT)
    alike = [each for each in past if each.level != base.level and each.verdict != "slower"]
    alike = [base, *(each for each in alike if abs(each.level - base.level) <= band)]
    shift = statistics.fmean(each.level for each in alike) - base.level
    return shift, len(alike), sum(min(each.processes, base.processes) for each in alike)
