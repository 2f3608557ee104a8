"""The geometry of one series' history chart. A report has hundreds, which matplotlib would take minutes for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from kbench.records.history import Series, Step
from kbench.report.nightly.history import LEAST_RANGE, by_mark, median_level, step_text
from kbench.units import time_text

WIDTH, HEIGHT = 420, 130
LEFT, RIGHT, TOP, BOTTOM = 58, 410, 8, 110

_MAX_MARKS = RIGHT - LEFT
_MAX_DOTS = 40


@dataclass(frozen=True)
class Chart:
    line: str
    band: str
    dots: list[tuple[float, float, str]]
    ticks: list[tuple[float, str]]
    baseline: float | None
    steps: list[tuple[float, bool, str]]
    failures: list[float]
    first: str
    last: str


def chart(series: Series, steps: Sequence[Step], baseline_us: float | None) -> Chart:
    """Runs are evenly spaced. Where there are more than pixels, a mark is the median of several."""
    readings, count = series.readings, len(series.readings)
    spreads_pct = (readings.spreads_pct * (readings.times_us > 0)).clip(0).tolist()

    def across(index: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (index / (count - 1) if count > 1 else 0.5), 1)

    groups = [group for group in by_mark(readings, _MAX_MARKS) if group[2]]
    marks = [(str(across(low)), *_levels(times_us, max(spreads_pct[low:high]))) for low, high, times_us in groups]
    base = math.log(baseline_us) if baseline_us else None
    shown = [level for _, low, _, high in marks for level in (low, high)] + ([] if base is None else [base]) or [0.0]
    centre, span = (min(shown) + max(shown)) / 2, 1.1 * max(max(shown) - min(shown), LEAST_RANGE)

    def up(level: float) -> float:
        return round((TOP + BOTTOM) / 2 - (BOTTOM - TOP) * (level - centre) / span, 1)

    outline = [(x, high) for x, _, _, high in marks] + [(x, low) for x, low, *_ in reversed(marks)]

    def dot(low: int, high: int, times_us: list[float]) -> tuple[float, float, str]:
        last = low + readings.times_us[low:high].nonzero()[0][-1]
        label = f"{readings.origins[last].run}: {time_text(float(readings.times_us[last]))}"
        return across(low), up(median_level(times_us)), label

    places = {origin.run: index for index, origin in enumerate(readings.origins.tolist())} if steps else {}
    levels = [centre + share * span for share in (-0.4, 0, 0.4)] if marks else []
    return Chart(
        line=" ".join(f"{x},{up(level)}" for x, _, level, _ in marks),
        band=" ".join(f"{x},{up(level)}" for x, level in outline),
        dots=[dot(*group) for group in (groups if len(groups) <= _MAX_DOTS else groups[-1:])],
        ticks=[(up(level), time_text(math.exp(level))) for level in levels],
        baseline=None if base is None else up(base),
        steps=[(across(places[step.run] - 0.5), step.change_pct > 0, step_text(step)) for step in steps],
        failures=sorted({round(across(index)) for index in (readings.times_us == 0).nonzero()[0].tolist()}),
        first=readings.origins[0].started[:10],
        last=readings.origins[-1].started[:10],
    )


def _levels(ordered_us: list[float], spread_pct: float) -> tuple[float, float, float]:
    """The low end of the spread, the median and the high end."""
    spread = math.log1p(spread_pct / 100)
    return math.log(ordered_us[0]) - spread, median_level(ordered_us), math.log(ordered_us[-1]) + spread
