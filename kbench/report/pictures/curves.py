"""Each impl's time across a run's cases, drawn so that crossovers show."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise

from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from kbench.records.labels import case_text
from kbench.records.results import group_by
from kbench.records.schema import Case, Method, Result, Run
from kbench.report.pictures.plots import (
    Band,
    impl_mark,
    impl_style,
    legend_beside,
    legend_label,
    nothing_picture,
    picture,
    stacked,
    with_room_for_legend,
)
from kbench.report.standings import with_leaders_only
from kbench.text import printable
from kbench.timing.methods import method_text, ranked_time, with_variant
from kbench.units import time_text

_HEIGHT_IN = 3.9
_WIDTH_IN = 12.5
_MAX_GROUPS = 24
_MAX_TICKS = 11
# Below these ratios of its ends, a log axis has too few round numbers on it.
_LOG_ACROSS = 8
_ROUND_TICKS_UP = 5
# The least that the relative panel shows to each side of 1x, so that noise is not blown up to fill it.
_LEAST_REACH = 1.05

Times = list[float | None]


@dataclass(frozen=True)
class _Chart:
    title: str
    across: str
    places: list[float]
    labels: list[str]
    to_scale: bool
    # None where an impl has no time, which leaves a gap in its curve.
    times: dict[str, Times]


def curves_picture(run: Run, form: str) -> bytes:
    benchmarks = [result for result in with_leaders_only(run).results if result.role == "benchmark"]
    groups = group_by(benchmarks, lambda result: (result.op, result.method and result.method.name, result.mode))
    # The picture's title names the method, unless there are several.
    mixed = len({key[1:] for key in groups}) > 1
    bands: list[Band] = []
    for (op, _, mode), results in groups.items():
        impls, name = (
            _timed_impls(results),
            f"{op} ({method_text(results[0].method or Method(), mode)})" if mixed else op,
        )
        charts = [chart for chart in _charts(name, results) if chart.times]
        height_in = with_room_for_legend(_HEIGHT_IN, len(impls))
        bands += [(height_in, partial(_draw, chart, impls, run.baselines.get(op, "torch"))) for chart in charts]
    if not bands:
        return nothing_picture(form, run.environment.device)
    method = next((f" ({method_text(each.method, each.mode)})" for each in benchmarks if each.method and not mixed), "")
    return stacked(bands, form, f"{run.environment.device or 'An unknown device'}{method}", _WIDTH_IN)


def time_pictures(run: Run, op: str) -> list[bytes]:
    """For a run of one op: the left-hand charts alone, as an SVG each."""

    def draw(chart: _Chart, axes: Axes) -> None:
        _absolute(axes, chart, impls)
        axes.set_title(f"{chart.title}: time by case")
        legend_beside(axes)

    results = [result for result in run.results if result.role == "benchmark"]
    impls = _timed_impls(results)
    height_in = with_room_for_legend(_HEIGHT_IN, len(impls))
    charts = _charts(with_variant(op, results[0].method, results[0].mode), results) if results else []
    return [picture([(height_in, partial(draw, chart))], "svg", None) for chart in charts if chart.times]


def _timed_impls(results: Sequence[Result]) -> list[str]:
    """An impl keeps its colour from chart to chart."""
    return list(dict.fromkeys(result.impl for result in results if _time(result)))


def _time(result: Result) -> float | None:
    """The figure that the run's table shows."""
    time_us = ranked_time(result)
    return time_us if time_us and time_us > 0 else None


def _charts(op: str, results: Sequence[Result]) -> list[_Chart]:
    """Along the parameter with the most values, with a chart for each setting of the others."""
    cases = list({case_text(result.case): result.case for result in results}.values())
    names = list(dict.fromkeys(name for case in cases for name in case))
    counts = {name: len({case.get(name) for case in cases}) for name in names}
    varied = [name for name in names if counts[name] > 1]
    if swept := max(varied, key=lambda name: (bool(_numbers(cases, name)), counts[name]), default=None):
        groups: dict[str, list[Case]] = {}
        for case in cases:
            groups.setdefault(case_text({name: case[name] for name in case if name != swept}), []).append(case)
        if len(groups) <= _MAX_GROUPS and all(len(group) > 1 for group in groups.values()):
            return [_chart(f"{op} {rest}", [swept], group, results) for rest, group in groups.items()]
    # No one parameter lines these cases up, so they stand in order of work.
    work = {case_text(each.case): each.work_flops or each.work_bytes or 0 for each in results if _time(each)}
    return [_chart(op, varied or names, sorted(cases, key=lambda case: work.get(case_text(case), math.inf)), results)]


def _numbers(cases: Sequence[Case], name: str) -> list[float]:
    """None of them, unless all are numbers."""
    numbers = [float(value) for case in cases if isinstance(value := case.get(name), int | float)]
    return numbers if len(numbers) == len(cases) else []


def _chart(title: str, names: list[str], cases: list[Case], results: Sequence[Result]) -> _Chart:
    numbers = sorted(_numbers(cases, names[0])) if len(names) == 1 and len(cases) > 1 else []
    cases = sorted(cases, key=lambda case: case[names[0]]) if numbers else cases
    found = {(result.impl, case_text(result.case)): _time(result) for result in results}
    impls = dict.fromkeys(result.impl for result in results)
    times = {impl: [found.get((impl, case_text(case))) for case in cases] for impl in impls}
    return _Chart(
        title=printable(title.strip()),
        across=printable(", ".join(names)),
        places=numbers or list(map(float, range(len(cases)))),
        labels=[printable(", ".join(_value_text(case.get(name, "-")) for name in names))[:40] for case in cases],
        to_scale=bool(numbers),
        times={impl: own for impl, own in times.items() if any(own)},
    )


def _value_text(value: int | float | str) -> str:
    if isinstance(value, int) and value >= 1024 and value.bit_count() == 1:
        return f"2^{value.bit_length() - 1}"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _draw(chart: _Chart, impls: list[str], baseline: str, part: SubFigure) -> None:
    alone = len(chart.times) == 1
    panels = list(part.subplots(1, 1 if alone else 2, squeeze=False).flat)
    _absolute(panels[0], chart, impls)
    if not alone:
        _relative(panels[1], chart, impls, baseline)
    legend_beside(panels[-1])


def _absolute(axes: Axes, chart: _Chart, impls: list[str]) -> None:
    _curves(axes, chart, chart.times, impls)
    axes.set(title=chart.title, ylabel="time")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: time_text(value)))


def _relative(axes: Axes, chart: _Chart, impls: list[str], baseline: str) -> None:
    """Curves that span decades lie on top of one another, and only their ratios show where they cross."""
    columns = [
        [(time_us, impl) for impl, own in chart.times.items() if (time_us := own[index])]
        for index in range(len(chart.places))
    ]
    fastest = [min(column, default=(None, None)) for column in columns]
    reference, name = chart.times.get(baseline), legend_label(baseline)
    if reference is None or any(column and not base for column, base in zip(columns, reference, strict=True)):
        reference, name = [time_us for time_us, _ in fastest], "the fastest"
    speeds = {
        impl: [base / time_us if base and time_us else None for base, time_us in zip(reference, own, strict=True)]
        for impl, own in chart.times.items()
    }
    _curves(axes, chart, speeds, impls)
    axes.set(title="higher is faster; the tint is the fastest impl's", ylabel=f"speed against {name}")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
    bottom, top = axes.get_ylim()
    axes.set_ylim(min(bottom, 1 / _LEAST_REACH), max(top, _LEAST_REACH))
    low, high = axes.get_xlim()
    log = axes.get_xscale() == "log"
    edges = [low, *(math.sqrt(a * b) if log else (a + b) / 2 for a, b in pairwise(chart.places)), high]
    start = 0
    for winner, stretch in groupby(impl for _, impl in fastest):
        end = start + len(list(stretch))
        if winner is not None:
            axes.axvspan(edges[start], edges[end], color=impl_style(impls.index(winner))["color"], alpha=0.12, lw=0)
        start = end
    axes.set_xlim(low, high)


def _curves(axes: Axes, chart: _Chart, curves: Mapping[str, Times], impls: list[str]) -> None:
    places = chart.places
    for impl, values in curves.items():
        style = impl_style(impls.index(impl))
        style["markersize"] = 5 if len(places) < 40 else 2
        # Joined points would suggest that there is something between two words.
        style["linestyle"] = "-" if chart.to_scale else ":"
        style["gid"] = f"{impl_mark(impl)}line"
        axes.plot(places, [value or math.nan for value in values], label=legend_label(impl), **style)
    log = chart.to_scale and 0 < places[0] * _LOG_ACROSS <= places[-1]
    axes.set(xscale="log" if log else "linear", yscale="log", xlabel=chart.across)
    spots = [math.log(place) if log else place for place in places]
    ticks = [0]
    for index, spot in enumerate(spots):
        if spot - spots[ticks[-1]] > (spots[-1] - spots[0]) / _MAX_TICKS:
            ticks.append(index)
    labels = [chart.labels[index] for index in ticks]
    slanted = len(labels) * max(map(len, labels)) > 44
    axes.set_xticks(
        [places[index] for index in ticks], labels, rotation=35 * slanted, ha="right" if slanted else "center"
    )
    low, high = axes.get_ylim()
    wide = LogLocator(subs=(1, 2, 5) if high / low < 1000 else (1,))
    axes.yaxis.set_major_locator(wide if high / low > _ROUND_TICKS_UP else MaxNLocator(6, steps=[1, 2, 5, 10]))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_locator(NullLocator())
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
