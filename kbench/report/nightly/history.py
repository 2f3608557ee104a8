"""Series and their steps as terminal text or JSON."""

import math
from bisect import bisect_right
from itertools import groupby, pairwise

import msgspec

from kbench.records.history import History, Origin, Readings, Series, Step
from kbench.records.labels import case_label, case_text
from kbench.report.comparison import signed
from kbench.report.layout import aligned, paragraph
from kbench.report.terminal import BOLD, DIM, GREEN, RED, styled
from kbench.text import counted, printable
from kbench.timing.methods import method_text
from kbench.units import time_text

BARS, PLAIN_BARS = "▁▂▃▄▅▆▇█", "_.-~=+*#"

_SPARK_WIDTH = 30
# Noise must not fill the whole height.
LEAST_RANGE = 0.1
_MAX_STEPS = 5


def history_text(found: History, width: int, bars: str, *, colour: bool) -> str:
    lines = []
    for title, group in groupby(found, lambda pair: series_title(pair[0])):
        lines += [*(styled(line, BOLD, colour) for line in paragraph(title, width))]
        lines += [*_table(list(group), width, bars, colour), ""]
    origins = set[Origin]().union(*(series.readings.origins.tolist() for series, _ in found))
    runs = len({origin.run for origin in origins})
    steps = sum(len(steps) for _, steps in found)
    return "\n".join([*lines, f"{len(found):,} series in {counted(runs, 'run')}, with {counted(steps, 'step')}."])


def history_json(found: History) -> str:
    def points(readings: Readings) -> list[dict[str, object]]:
        return [
            {"run": origin.run, "started": origin.started, "status": status, "time_us": time_us or None}
            for origin, status, time_us in zip(
                readings.origins, readings.statuses, readings.times_us.tolist(), strict=True
            )
        ]

    # One series at a time, since a decade of points is gigabytes as objects.
    def one(series: Series, steps: list[Step]) -> msgspec.Raw:
        names = {name: getattr(series, name) for name in ("device", "op", "impl", "case", "method", "mode")}
        return msgspec.Raw(msgspec.json.encode({**names, "steps": steps, "points": points(series.readings)}))

    return msgspec.json.encode({"series": [one(*pair) for pair in found]}).decode()


def series_title(series: Series) -> str:
    return f"{series.op} on {series.device or 'an unknown device'} ({method_text(series.method, series.mode)})"


def step_text(step: Step) -> str:
    times = f"{time_text(step.before_us)} -> {time_text(step.after_us)}"
    return f"{signed(step.change_pct)}% on {step.started[:10]} ({times}), {_commits(step)}: {_cause(step)}"


def latest_text(series: Series) -> str:
    time_us = float(series.readings.times_us[-1])
    return time_text(time_us) if time_us else str(series.readings.statuses[-1])


def by_mark(readings: Readings, most: int) -> list[tuple[int, int, list[float]]]:
    """For each mark of a picture, the range of its runs and their times in rising order. The last run has a mark to
    itself."""
    count, earlier = min(most, len(readings)) - 1, len(readings) - 1
    edges = [*(earlier * mark // count for mark in range(count)), earlier, len(readings)]
    times_us = readings.times_us.copy()
    for low, high in pairwise(edges):
        times_us[low:high].sort()
    ordered = times_us.tolist()
    return [(low, high, ordered[bisect_right(ordered, 0, low, high) : high]) for low, high in pairwise(edges)]


def median_level(ordered_us: list[float]) -> float:
    """The median of the logarithms."""
    middle = len(ordered_us) // 2
    return (math.log(ordered_us[middle]) + math.log(ordered_us[~middle])) / 2


def sparkline(readings: Readings, width: int, bars: str) -> str:
    """A failure is an x."""
    levels = [median_level(times_us) if times_us else None for *_, times_us in by_mark(readings, width)]
    known = [level for level in levels if level is not None] or [0.0]
    middle, span = (min(known) + max(known)) / 2, max(max(known) - min(known), LEAST_RANGE)
    return "".join("x" if each is None else bars[round(3.499 + 6.99 * (each - middle) / span)] for each in levels)


def _table(found: History, width: int, bars: str, colour: bool) -> list[str]:
    terse = max(len(case_text(series.case)) for series, _ in found) > width - 24 - _SPARK_WIDTH

    def cells(series: Series) -> list[str]:
        label, latest = case_label(series.case, "", terse=terse), latest_text(series)
        return [f"  {label}", str(len(series.readings)), latest, sparkline(series.readings, _SPARK_WIDTH, bars)]

    names = ["  " + (",".join(found[0][0].case) if terse else "case"), "runs", "latest", ""]
    header, *body = aligned([names, *(cells(series) for series, _ in found)], "lrrl")
    lines, impl = [styled(header, DIM, colour)], None
    for (series, steps), line in zip(found, body, strict=True):
        lines += [printable(impl := series.impl), line] if impl != series.impl else [line]
        lines += [f"    {counted(len(steps) - _MAX_STEPS, 'earlier step')}: see --json"] * (len(steps) > _MAX_STEPS)
        for step in steps[-_MAX_STEPS:]:
            style = RED if step.change_pct > 0 else GREEN
            lines += [styled(part, style, colour) for part in paragraph(step_text(step), width, "    ")]
    return lines


def _commits(step: Step) -> str:
    if not step.from_commit or not step.to_commit:
        return "no commit recorded"
    old, new = step.from_commit[:8], step.to_commit[:8]
    return (f"both at {new}" if old == new else f"commits {old}..{new}") + " with uncommitted changes" * step.dirty


def _cause(step: Step) -> str:
    parts = [("code", step.code), ("environment", step.environment)]
    changed = [f"the {name} changed ({', '.join(what)})" for name, what in parts if what]
    return "; ".join(changed) or "neither its code nor the environment changed"
