"""The geometry of one series' history chart. A report has hundreds, which matplotlib would take minutes for."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from kbench.records.history import Reading, Series, Step
from kbench.report.nightly.history import LEAST_RANGE, by_mark, step_text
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
    readings = series.readings

    def across(index: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (index / (len(readings) - 1) if len(readings) > 1 else 0.5), 1)

    marks = [(across(first), *_levels(group), group[-1]) for first, group in by_mark(readings, _MAX_MARKS) if group]
    base = math.log(baseline_us) if baseline_us else None
    shown = [level for _, low, _, high, _ in marks for level in (low, high)] + ([] if base is None else [base]) or [0.0]
    centre, span = (min(shown) + max(shown)) / 2, 1.1 * max(max(shown) - min(shown), LEAST_RANGE)

    def up(level: float) -> float:
        return round((TOP + BOTTOM) / 2 - (BOTTOM - TOP) * (level - centre) / span, 1)

    outline = [(x, high) for x, _, _, high, _ in marks] + [(x, low) for x, low, *_ in reversed(marks)]
    places = {each.run: index for index, each in enumerate(readings)}
    dots = marks if len(marks) <= _MAX_DOTS else marks[-1:]
    levels = [centre + share * span for share in (-0.4, 0, 0.4)] if marks else []
    return Chart(
        line=" ".join(f"{x},{up(level)}" for x, _, level, _, _ in marks),
        band=" ".join(f"{x},{up(level)}" for x, level in outline),
        dots=[(x, up(level), f"{each.run}: {time_text(each.time_us)}") for x, _, level, _, each in dots],
        ticks=[(up(level), time_text(math.exp(level))) for level in levels],
        baseline=None if base is None else up(base),
        steps=[(across(places[step.run] - 0.5), step.change_pct > 0, step_text(step)) for step in steps],
        failures=sorted({round(across(index)) for index, each in enumerate(readings) if not each.time_us}),
        first=readings[0].started[:10],
        last=readings[-1].started[:10],
    )


def _levels(group: Sequence[Reading]) -> tuple[float, float, float]:
    """The low end of the spread, the median and the high end."""
    logs = [math.log(each.time_us or 1) for each in group]
    spread = math.log1p(max(0, *(each.spread_pct or 0 for each in group)) / 100)
    return min(logs) - spread, statistics.median(logs), max(logs) + spread
