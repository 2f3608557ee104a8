"""`kbench history`: each row's times through the stored runs, the steps in them, and what changed at each."""

import math
import statistics
from pathlib import Path

from kbench.errors import NoAnswer
from kbench.records.history import History, Readings, Series, Step
from kbench.selection.stored_rows import RowFilter, filter_rows
from kbench.text import Notice
from kbench.timing.methods import noise_of
from kbench.workflows.compare.differences import environment_differences

# The runs on each side of a step that its size is taken from.
_NEARBY = 10
_CODE = ("the impl's source", "a module that it imports", "the op's definition")


def history(out: Path, rows: RowFilter, warn: Notice) -> History:
    # It imports numpy, which `kbench --help` must not wait for.
    from kbench.records.series import load_series

    series, _ = load_series(out, warn)
    if not series:
        raise no_timed_runs(out)
    newest = max((each.readings.origins[-1] for each in series), key=lambda each: each.started)
    return [(each, find_steps(each)) for each in filter_rows(series, rows, out, on_gpu=newest.environment.on_gpu)]


def no_timed_runs(out: Path) -> NoAnswer:
    return NoAnswer(f"no timed runs in {out}. Make one with `kbench nightly`, or name another folder with --out.")


def find_steps(series: Series) -> list[Step]:
    import numpy as np

    from kbench.stats.steps import step_indices

    readings = series.readings.timed()
    if len(readings) < 2:
        return []
    scatter = float(np.median(readings.spreads_pct)) / 100
    edited = set((np.flatnonzero(readings.codes[:-1] != readings.codes[1:]) + 1).tolist())
    noise = noise_of(readings.origins[0].environment, series.method)
    edges = [0, *step_indices(readings.times_us, scatter, noise, _confirmed(readings), edited), len(readings)]
    return [_step(readings, low, cut, high) for low, cut, high in zip(edges, edges[1:], edges[2:], strict=False)]


def _confirmed(readings: Readings) -> set[int]:
    """Where a row became `slower`. A nightly run measured that again in new processes, which is the best evidence."""
    (judged,) = readings.verdicts.nonzero()
    verdicts, found = readings.verdicts[judged], set()
    slower = verdicts == "slower"
    for place in (slower[1:] & ~slower[:-1]).nonzero()[0]:
        before, index = judged[place : place + 2].tolist()
        # It showed in the run before, and only became clear in this one.
        found.add(before if verdicts[place] == "inconclusive" and before else index)
    return found


def _step(readings: Readings, low: int, cut: int, high: int) -> Step:
    old, new = readings.origins[cut - 1 : cut + 1]
    sides = (readings.times_us[max(low, cut - _NEARBY) : cut], readings.times_us[cut : min(high, cut + _NEARBY)])
    before_us, after_us = (math.exp(statistics.median(map(math.log, side.tolist()))) for side in sides)
    hashes = zip(_CODE, readings.codes[cut - 1], readings.codes[cut], strict=True)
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
