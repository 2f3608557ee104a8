"""How far one row may lie from its baseline in a nightly run. docs/nightly.md gives the reasoning.

All figures are of the logarithm of a time, so 0.01 stands for about 1%.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile

from kbench.records.comparison import Verdict
from kbench.records.schema import Environment, Result
from kbench.stats.intervals import process_times
from kbench.stats.noise import UNSTEADY_SHARE, Noise, is_unsteady
from kbench.stats.samples import middle_mean, squared_deviations
from kbench.timing.methods import noise_of
from kbench.workflows.nightly.host_load import Probes, host_load, load_sensitivity

# A row that may be slower is measured again in rounds of this many new processes.
REMEASURE_PROCESSES = 6
MAX_REMEASURED = 4 * REMEASURE_PROCESSES

# The most that the runs which agree with a baseline may lie from it.
_AGREEMENT = 0.1
# However its samples scatter, a row that new processes find this much slower has not passed.
_MOST_NOISE = math.log(4)


@dataclass(frozen=True)
class _Deviations:
    """How many deviations a change must clear: of its processes' mean, of a usual run, and of a noisy row's runs."""

    processes: float
    usual: float
    noisy: float


# Nightly runs have heavy tails, and a year holds tens of thousands of rows. Few are edited, or are high twice running.
_EDITED = _Deviations(3.5, 3.0, 3.0)
_TWICE = _Deviations(4.5, 7.0, 3.5)
_ONCE = _Deviations(5.5, 14.0, 4.5)


@dataclass(frozen=True)
class Point:
    """One row in one nightly run."""

    level: float
    processes: int
    # Of its processes' figures around their mean.
    squares: float
    # The level of those that measured it again, and their number.
    remeasured_level: float | None
    remeasured: int
    code: tuple[str | None, ...]
    software: tuple[str | None, ...]
    gpu: str | None
    noise: Noise
    launches: int
    # The deviation that its findings, or on the CPU the scatter of its samples, lead one to expect.
    unsteadiness: float
    probes: Probes
    verdict: str | None


@dataclass(frozen=True)
class Assessment:
    verdict: Verdict
    change: float
    margin: float
    noisy: bool
    # More processes could still change the verdict.
    needs_remeasuring: bool


def point(result: Result, environment: Environment) -> Point | None:
    figures = process_times(result) if result.status == "pass" else None
    if figures is None:
        return None
    logs, on_host = figures.logs, environment.device_type == "cpu"
    remeasured = logs[-result.remeasured :] if result.remeasured else []
    loads = [math.log(process.pace_us) for process in result.processes if process.pace_us]
    scatter = (result.spread_pct or 0) / 200 if on_host else 0.0
    return Point(
        # One odd process among three must not move it: a baseline keeps its error for good.
        level=middle_mean(logs),
        processes=len(logs),
        squares=squared_deviations(logs),
        remeasured_level=middle_mean(remeasured) if remeasured else None,
        remeasured=len(remeasured),
        code=(result.impl_hash, result.imports_hash),
        software=(environment.driver, environment.cuda, environment.cudnn, environment.torch, environment.triton),
        gpu=environment.uuid,
        noise=noise_of(environment, result.method),
        launches=sum(each.count for each in result.kernels or ()) or 1,
        unsteadiness=max(scatter, UNSTEADY_SHARE * is_unsteady(result)),
        probes=tuple(zip(loads, logs, strict=True)) if len(loads) == len(logs) else (),
        verdict=result.verdict,
    )


def edited(now: Point, before: Point) -> bool:
    return (now.code, now.software) != (before.code, before.software)


def assess(now: Point, base: Point, past: Sequence[Point], threshold: float, edited_rows: int) -> Assessment:
    """`past` is the recent nightly runs, oldest first. `edited_rows` counts those that differ from the run before."""
    time_us, last = math.exp(base.level), past[-1] if past else replace(base, verdict=None)
    process = _process_deviation([*past, base, now], now, time_us)
    sensitivity = load_sensitivity(each.probes for each in [*past, base, now])
    usual = _usual_deviation(now, base, time_us)
    unusual = max(_observed_deviation(past, process, sensitivity), now.unsteadiness, base.unsteadiness)
    shift, runs, known = _agreeing_runs(base, past, math.hypot(process / math.sqrt(base.processes), usual))
    least = max(math.log1p(threshold), base.noise.nightly_floor_us / time_us)
    # A busy host slows everything, and the probe that is timed between the samples says by how much.
    load = sensitivity * (host_load(now.probes) - host_load(base.probes)) if now.probes and base.probes else 0.0

    def reach(needed: _Deviations, processes: int) -> float:
        between = max(needed.usual * usual, needed.noisy * unusual) * math.sqrt(1 + 1 / runs)
        return math.hypot(needed.processes * process * math.sqrt(1 / processes + 1 / known), between)

    def margin(needed: _Deviations, processes: int) -> float:
        return max(least, shift + min(reach(needed, processes), _MOST_NOISE) + max(0, load))

    needed = _TWICE if last.verdict in ("inconclusive", "slower") else _ONCE
    if edited(now, last):
        needed = min(needed, _for_edited(edited_rows), key=lambda each: reach(each, now.processes))
    allowed = margin(needed, now.processes)
    if last.verdict == "slower" and not edited(now, last):
        # A regression must come at least half-way back before it counts as gone.
        red = [each.level for each in takewhile(lambda each: each.verdict == "slower", reversed(past))]
        allowed = min(allowed, max(least, (statistics.median(red) - base.level + shift) / 2 + max(0, load)))
    # The first processes were picked out for being slow, so the new ones must show it by themselves too.
    change = min(now.level, math.inf if now.remeasured_level is None else now.remeasured_level) - base.level
    standard_error = process / math.sqrt(now.processes)
    warning_margin = min(allowed, margin(_TWICE, now.processes))
    attainable = min(allowed, margin(needed, now.processes - now.remeasured + MAX_REMEASURED))

    verdict: Verdict = "inconclusive" if change > warning_margin else "same"
    if change > allowed and now.remeasured:
        verdict = "slower"
    elif change < min(-least, shift - reach(_ONCE, now.processes) + min(0, load)):
        verdict = "faster"
    could_be = not now.remeasured and change > warning_margin
    could_be |= change > least / 2 and change + 2.5 * standard_error > attainable
    return Assessment(
        verdict=verdict,
        change=change,
        margin=allowed,
        noisy=_ONCE.noisy * unusual > max(least, _ONCE.usual * usual, _ONCE.processes * process / math.sqrt(3)),
        needs_remeasuring=could_be and verdict != "slower" and now.remeasured < MAX_REMEASURED,
    )


def _for_edited(rows: int) -> _Deviations:
    """A new driver, or an edit of a shared helper, gives every row its chance of a false alarm in one run."""
    share = min(1, max(0, math.log(max(rows, 1) / 8) / math.log(100)))
    return _Deviations(
        _EDITED.processes + share * (_ONCE.processes - _EDITED.processes),
        _EDITED.usual + share * (_ONCE.usual - _EDITED.usual),
        _EDITED.noisy + share * (_ONCE.noisy - _EDITED.noisy),
    )


def _process_deviation(points: Sequence[Point], now: Point, time_us: float) -> float:
    """Pooled over the runs but for the worst tenth. The expected noise counts as one more run."""
    expected = (now.noise.process_us / time_us) ** 2 * now.launches + now.noise.process_share**2
    ranked = sorted(
        (each for each in points if each.processes > 1), key=lambda each: each.squares / (each.processes - 1)
    )
    kept = ranked[: len(ranked) - len(ranked) // 10]
    pooled = (2 * expected + sum(each.squares for each in kept)) / (2 + sum(each.processes - 1 for each in kept))
    return math.sqrt(pooled)


def _usual_deviation(now: Point, base: Point, time_us: float) -> float:
    """Of one nightly run, beyond what its processes show."""
    if now.gpu == base.gpu:
        return now.noise.nightly_share
    return math.hypot(now.noise.other_gpu_nightly_share, now.noise.other_gpu_nightly_us / time_us)


def _observed_deviation(past: Sequence[Point], process: float, sensitivity: float) -> float:
    """From the falls between runs of the same code. A rise that has not come back may be a regression, and must not
    excuse itself. For independent runs, the mean square of the falls is one run's variance."""
    pairs = ((old, new) for old, new in pairwise(past) if not edited(new, old))
    falls = sorted(
        max(0, old.level - new.level - sensitivity * max(0, host_load(old.probes) - host_load(new.probes)))
        for old, new in pairs
    )
    if not falls:
        return 0.0
    if len(falls) >= 8:
        falls[-1] = falls[-2]  # One fall among many runs is more likely a repair than noise.
    return math.sqrt(max(0, sum(fall**2 for fall in falls) / len(falls) - process**2 / 3))


def _agreeing_runs(base: Point, past: Sequence[Point], standard_error: float) -> tuple[float, int, int]:
    """The baseline is one noisy run itself. Gives where the runs that agree with it lie, their number, and that
    of their processes."""
    band = min(7 * standard_error, _AGREEMENT)
    alike = [each for each in past if each.level != base.level and each.verdict != "slower"]
    alike = [base, *(each for each in alike if abs(each.level - base.level) <= band)]
    shift = statistics.fmean(each.level for each in alike) - base.level
    return shift, len(alike), sum(min(each.processes, base.processes) for each in alike)
