"""Pictures of a run, as PNG or SVG."""

import io
import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from kbench.records.profile import time_by_name
from kbench.records.results import group_by
from kbench.records.roofline import Roofline
from kbench.records.schema import Result, Run
from kbench.report.profile import by_case
from kbench.text import printable
from kbench.timing.methods import with_variant
from kbench.units import size_text, time_text

# A name with dollar signs is not a formula, and an SVG's text stays text.
_STYLE: Any = {"text.parse_math": False, "svg.fonttype": "none", "font.size": 9, "axes.titlelocation": "left"}
_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8c6d31", "#6a3d9a"]
_MARKERS = "osD^vP<>X"
_GREY = "#777777"
_WIDTH_IN = 10.0
_ROOFLINE_IN = 4.2
_MAX_HEIGHT_IN = 300.0
_NAMED_KERNELS = 7
_LEGEND_ENTRY_IN = 0.2
_LEGEND_MARGIN_IN = 0.8
_MAX_ROOFS = 2

# Each has its height in inches.
Panel = tuple[float, Callable[[Axes], None]]
Band = tuple[float, Callable[[SubFigure], None]]


def profile_picture(run: Run, form: str) -> bytes:
    panels = _rooflines(run)
    for (op, case, _), results in by_case(run).items():
        if traced := [each for each in results if each.profile and each.profile.trace and each.time_us]:
            panels.append((0.9 + 0.42 * len(traced), partial(_split, _titled(f"{op} {case}", traced), traced)))
    return picture(panels or [(1.0, _nothing)], form, run.environment.device)


def roofline_pictures(run: Run) -> list[bytes]:
    return [picture([panel], "svg", None) for panel in _rooflines(run)]


def impl_mark(impl: str) -> str:
    """The id of each SVG group that belongs to an impl starts with this."""
    return f"impl-{impl.encode().hex()}-"


def impl_style(index: int) -> dict[str, Any]:
    return {"marker": _MARKERS[index % len(_MARKERS)], "color": _COLOURS[index % len(_COLOURS)]}


def nothing_picture(form: str, title: str | None) -> bytes:
    return picture([(1.0, _nothing)], form, title)


def picture(panels: Sequence[Panel], form: str, title: str | None, width_in: float = _WIDTH_IN) -> bytes:
    def fill(draw: Callable[[Axes], None], part: SubFigure) -> None:
        axes = part.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        draw(axes)

    return stacked([(height, partial(fill, draw)) for height, draw in panels], form, title, width_in)


def stacked(bands: Sequence[Band], form: str, title: str | None, width_in: float) -> bytes:
    heights = [height for height, _ in bands]
    # A glyph that the font lacks is drawn as a box, which says enough.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        figure = Figure((width_in, min(sum(heights) + 0.3, _MAX_HEIGHT_IN)), dpi=120, layout="constrained")
        grid = figure.subfigures(len(bands), height_ratios=heights, squeeze=False)
        for part, (_, draw) in zip(grid.flat, bands, strict=True):
            draw(part)
        if title:
            figure.suptitle(printable(title), weight="bold")
        out = io.BytesIO()
        figure.savefig(out, format=form, metadata={"Date": None} if form == "svg" else None)
    return out.getvalue()


def _rooflines(run: Run) -> list[Panel]:
    timed = (result for result in run.results if result.time_us and result.work_bytes)
    by_op = group_by(timed, lambda each: (each.op, each.method, each.mode))
    return [
        (
            with_room_for_legend(_ROOFLINE_IN, len({each.impl for each in results}) + _MAX_ROOFS),
            partial(
                _arithmetic if all(each.work_flops for each in results) else _bandwidth,
                results,
                _roofline_of(run, results),
            ),
        )
        for results in by_op.values()
    ]


def _roofline_of(run: Run, results: Sequence[Result]) -> Roofline | None:
    """It holds only for the method by which it was measured."""
    return run.limits if any(each.limit for each in results) else None


def _titled(title: str, results: Sequence[Result]) -> str:
    return with_variant(title, results[0].method, results[0].mode)


def _arithmetic(results: Sequence[Result], roofline: Roofline | None, axes: Axes) -> None:
    def point(result: Result) -> tuple[float, float]:
        flops = result.work_flops or 0
        return flops / (result.work_bytes or 1), flops / (result.time_us or 1) / 1e6

    _points(axes, results, point)
    if roofline and roofline.tflops:
        rate = roofline.sizes_bytes[-1] / roofline.read_us[-1] / 1e6
        intensities = [point(result)[0] for result in results]
        ridges = [tflops / rate for tflops in roofline.tflops.values()]
        low, high = min(*intensities, *ridges) / 3, max(*intensities, *ridges) * 3
        top = max(*ridges, *(point(result)[1] / rate for result in results))
        axes.plot([low, top], [low * rate, top * rate], color=_GREY, linewidth=1)
        axes.annotate(f"  memory, {rate:.2f} TB/s", (low, low * rate), color=_GREY, va="top")
        # fp16 and bf16 are too close for a label each.
        roofs = itertools.groupby(roofline.tflops, lambda name: name.endswith("16") or name)
        for names in (list(group) for _, group in roofs):
            tflops = max(roofline.tflops[name] for name in names)
            axes.plot([tflops / rate, high], [tflops] * 2, color=_GREY, linewidth=1)
            label = ", ".join(f"{name}: {roofline.tflops[name]:.0f}" for name in names)
            axes.annotate(f"{label}  ", (tflops / rate, tflops), color=_GREY, ha="right")
    fewer = any(result.limit and result.limit.less_arithmetic for result in results)
    note = "; hollow: does less arithmetic than the op declares" if fewer else ""
    _finish(axes, f"{_titled(results[0].op, results)}: roofline{note}", "declared FLOPs per byte", "declared TFLOP/s")


def _bandwidth(results: Sequence[Result], roofline: Roofline | None, axes: Axes) -> None:
    """With no arithmetic the roof is bandwidth alone, and that depends on the size."""
    _points(axes, results, lambda each: (each.work_bytes or 0, (each.work_bytes or 0) / (each.time_us or 1) / 1e3))
    if roofline:
        sizes = [result.work_bytes or 0 for result in results]
        named = {result.limit.name for result in results if result.limit} & {"write", "copy"} or {"read"}
        for name, style in zip(sorted(named), ("-", "--"), strict=False):
            curve = zip(roofline.sizes_bytes, getattr(roofline, f"{name}_us"), strict=True)
            near = [(size, size / time_us / 1e3) for size, time_us in curve if min(sizes) / 5 < size < max(sizes) * 5]
            axes.plot([x for x, _ in near], [y for _, y in near], style, color=_GREY, lw=1, label=f"a bare {name}")
    _finish(axes, f"{_titled(results[0].op, results)}: roofline by size", "bytes moved", "GB/s")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: size_text(round(value))))


def _points(axes: Axes, results: Sequence[Result], point: Callable[[Result], tuple[float, float]]) -> None:
    for index, impl in enumerate(dict.fromkeys(result.impl for result in results)):
        style: dict[str, Any] = {**impl_style(index), "linestyle": "none"}
        axes.plot([], [], label=legend_label(impl), **style)
        for result in (each for each in results if each.impl == impl):
            hollow = result.limit and result.limit.less_arithmetic
            fill, gid = "none" if hollow else style["color"], f"{impl_mark(impl)}{len(axes.lines)}"
            axes.plot(*point(result), markerfacecolor=fill, gid=gid, **style)


def _finish(axes: Axes, title: str, across: str, up: str) -> None:
    axes.set(xscale="log", yscale="log", xlabel=across, ylabel=up, title=printable(title))
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if math.log10(high / low) < 3 else (1,)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        axis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.2)
    legend_beside(axes)


def with_room_for_legend(height_in: float, entries: int) -> float:
    return max(height_in, _LEGEND_MARGIN_IN + _LEGEND_ENTRY_IN * entries)


def legend_beside(axes: Axes) -> None:
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)


def _split(title: str, results: Sequence[Result], axes: Axes) -> None:
    """Shares, since one case's impls can be a hundred times apart. Each bar's time stands beside it."""
    traces = [(each, each.profile.trace) for each in results if each.profile and each.profile.trace]
    for row, (result, trace) in enumerate(traces):
        times = time_by_name(trace.steps)
        total_us = max(result.time_us or 0, sum(times.values()))
        named = sorted(times, key=lambda name: -times[name])[:_NAMED_KERNELS]
        parts = [(name, times[name], _COLOURS[named.index(name)]) for name in times if name in named]
        parts.append(("other kernels", sum(times.values()) - sum(times[name] for name in named), _GREY))
        parts.append(("launch, idle", total_us - sum(times.values()), "#dddddd"))
        left = 0.0
        for name, time_us, colour in parts:
            share = 100 * time_us / total_us
            axes.barh(row, share, 0.8, left, color=colour, edgecolor="white", linewidth=0.5)
            if text := _fitting(name, time_us, share):
                ink = "black" if colour in ("#dddddd", "#e69f00", "#56b4e9") else "white"
                axes.text(left + share / 2, row, text, ha="center", va="center", fontsize=7, color=ink)
            left += share
        axes.text(101, row, time_text(result.time_us), va="center", weight="bold")
    axes.set_yticks(range(len(traces)), [legend_label(result.impl) for result, _ in traces])
    axes.set(xlim=(0, 100), ylim=(len(traces) - 0.5, -0.5), xlabel="% of the call's time", title=printable(title))


def _fitting(name: str, time_us: float, share: float) -> str:
    """A character takes about 0.8% of the bar."""
    room = int(share / 0.8)
    name = printable(name if len(name) <= room else name.rpartition("::")[2].rpartition("<")[2].rstrip(">"))
    return "" if room < 6 else f"{name if len(name) <= room else name[: room - 1] + '…'}\n{time_text(time_us)}"


def legend_label(name: str) -> str:
    # matplotlib leaves a label that starts with an underscore out of the legend.
    return (" " if name.startswith("_") else "") + printable(name)[:40]


def _nothing(axes: Axes) -> None:
    axes.set_axis_off()
    axes.set_title("Nothing was measured.")
