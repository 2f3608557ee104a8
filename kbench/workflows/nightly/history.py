"""`kbench history`: each row's times through the stored runs, the steps in them, and what changed at each."""

import math
import statistics
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from kbench.errors import NoAnswer
from kbench.records.history import History, Reading, Series, Step, load_series
from kbench.selection.stored_rows import RowFilter, filter_rows
from kbench.text import Notice
from kbench.timing.methods import noise_of
from kbench.workflows.compare.differences import environment_differences

# The runs on each side of a step that its size is taken from.
_NEARBY = 10
_CODE = ("the impl's source", "a module that it imports", "the op's definition")


def history(out: Path, rows: RowFilter, warn: Notice) -> History:
    series = load_series(out, warn)
    if not series:
        raise no_timed_runs(out)
    newest = max((each.readings[-1] for each in series), key=lambda each: each.started)
    return [(each, find_steps(each)) for each in filter_rows(series, rows, out, on_gpu=newest.environment.on_gpu)]


def no_timed_runs(out: Path) -> NoAnswer:
    return NoAnswer(f"no timed runs in {out}. Make one with `kbench nightly`, or name another folder with --out.")


def find_steps(series: Series) -> list[Step]:
    # It imports numpy, which `kbench --help` must not wait for.
    from kbench.stats.steps import step_indices

    readings = series.timed
    if len(readings) < 2:
        return []
    times = [each.time_us or 1 for each in readings]
    scatter = statistics.median(each.spread_pct or 0 for each in readings) / 100
    edited = {index for index, (old, new) in enumerate(pairwise(readings), 1) if old.code != new.code}
    cuts = step_indices(times, scatter, noise_of(readings[0].environment, series.method), _confirmed(readings), edited)
    edges = [0, *cuts, len(times)]
    return [_step(readings, low, cut, high) for low, cut, high in zip(edges, cuts, edges[2:], strict=False)]


def _confirmed(readings: Sequence[Reading]) -> set[int]:
    """Where a row became `slower`. A nightly run measured that again in new processes, which is the best evidence."""
    judged = [(index, each.verdict) for index, each in enumerate(readings) if each.verdict]
    found = set()
    for (before, old), (index, new) in pairwise(judged):
        if new == "slower" and old != "slower":
            # It showed in the run before, and only became clear in this one.
            found.add(before if old == "inconclusive" and before else index)
    return found


def _step(readings: Sequence[Reading], low: int, cut: int, high: int) -> Step:
    old, new = readings[cut - 1], readings[cut]
    sides = (readings[max(low, cut - _NEARBY) : cut], readings[cut : min(high, cut + _NEARBY)])
    before_us, after_us = (math.exp(statistics.median(math.log(each.time_us or 1) for each in side)) for side in sides)
    hashes = zip(_CODE, old.code, new.code, strict=True)
    return Step(
        index=cut,
        run=new.run,
        previous_run=old.run,
        started=new.started,
        before_us=round(before_us, 3),
        after_us=round(after_us, 3),
        change_pct=round(100 * (after_us / before_us - 1), 2),
        from_commit=old.environment.git_commit,
        to_commit=new.environment.git_commit,
        dirty=bool(old.environment.git_dirty or new.environment.git_dirty),
        code=[name for name, was, now in hashes if was and now and was != now],
        environment=environment_differences(old.environment, new.environment),
    )
