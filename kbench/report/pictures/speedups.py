"""Each impl's speed-up on each case of an op, as one small chart."""

import math
from functools import partial

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from kbench.report.overview import Overview
from kbench.report.pictures.plots import impl_mark, impl_style, legend_beside, legend_label, picture
from kbench.text import printable

_WIDTH_IN = 5.6
_ROW_IN = 0.24
_MARGIN_IN = 0.45
_MOST_LABELS = 40
# The least that is shown to each side of 1x, so that noise is not blown up to fill the chart.
_LEAST_REACH = 1.1


def speedup_pictures(overview: Overview) -> list[bytes]:
    """One SVG, or none if there is nothing to compare."""
    speedups = {impl: [row.cells[impl].speedup for row in overview.rows] for impl in overview.impls}
    speedups = {impl: values for impl, values in speedups.items() if any(values)}
    if len(speedups) < 2:
        return []
    height_in = _MARGIN_IN + _ROW_IN * max(min(len(overview.rows), _MOST_LABELS), len(speedups))
    return [picture([(height_in, partial(_draw, overview, speedups))], "svg", None, _WIDTH_IN)]


def _draw(overview: Overview, speedups: dict[str, list[float | None]], axes: Axes) -> None:
    count = len(overview.rows)
    axes.axvline(1, color="#777777", linewidth=0.8)
    for index, (impl, values) in enumerate(speedups.items()):
        # Each impl a little lower in its row, so that equal ones do not hide one another.
        places = [row + 0.5 * (index / (len(speedups) - 1) - 0.5) for row in range(count)]
        style = impl_style(index)
        style |= {"linestyle": "none", "markersize": 5, "gid": f"{impl_mark(impl)}speedup"}
        axes.plot([value or math.nan for value in values], places, label=legend_label(impl), **style)
    axes.set(xscale="log", xlabel=f"speed-up over {legend_label(overview.baseline)}", ylim=(count - 0.5, -0.5))
    labelled = range(0, count, math.ceil(count / _MOST_LABELS))
    axes.set_yticks(labelled, [printable(overview.rows[row].label)[:32] for row in labelled])
    low, high = axes.get_xlim()
    low, high = axes.set_xlim(min(low, 1 / _LEAST_REACH), max(high, _LEAST_REACH))
    wide = LogLocator(subs=(1, 2, 5) if high / low < 100 else (1,))
    axes.xaxis.set_major_locator(wide if high / low > 5 else MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
    axes.xaxis.set_minor_locator(NullLocator())
    for row in range(0, count, 2) if count <= _MOST_LABELS else ():
        axes.axhspan(row - 0.5, row + 0.5, color="#f0f2f5", zorder=0)
    axes.grid(axis="x", alpha=0.2)
    legend_beside(axes)
