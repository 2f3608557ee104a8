"""Read a folder's runs into series. The run files are read every time, so there is no index to go stale."""

import contextlib
from array import array
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from kbench.errors import UserError
from kbench.records import store
from kbench.records.history import Origin, Readings, Series
from kbench.records.schema import FORWARD, TIMED_KINDS, Case, Environment, Method, Nightly, Pin
from kbench.records.store import Entry
from kbench.system.parallel import forked_map
from kbench.text import Notice

_FILES_PER_BATCH = 64


class _Result(Struct, gc=False):
    op: str
    impl: str
    case: Case
    status: str
    role: str = "benchmark"
    method: Method | None = None
    mode: str = FORWARD
    time_us: float | None = None
    spread_pct: float | None = None
    verdict: str | None = None
    impl_hash: str | None = None
    imports_hash: str | None = None
    op_hash: str | None = None
    shard: int | None = None


# All that is read of a result but its two figures. From run to run it is mostly the same.
_description = attrgetter(*(name for name in _Result.__struct_fields__ if name not in ("time_us", "spread_pct")))


class _Shard(Struct):
    environment: Environment | None = None


class _Run(Struct):
    """The samples, which are most of a file, are passed over."""

    schema: int
    id: str
    environment: Environment
    results: list[_Result]
    kind: str = "run"
    started: str | None = None
    shards: list[_Shard] = []


class _RunWithEntry(_Run):
    tag: str | None = None
    complete: bool = False
    night: Nightly | None = None
    pin: Pin | None = None


class _Batch(Struct):
    """Some files' results as columns, which pass from process to process at the speed of a copy."""

    problems: list[str] = []
    entries: dict[str, Entry] = {}
    # Without their results.
    runs: list[_Run] = []
    counts: list[int] = []
    # The first result with each description, and its device.
    examples: list[tuple[str | None, _Result]] = []
    # For each result of each run. `described` is an index into the examples.
    described: "array[int]" = field(default_factory=lambda: array("i"))
    times_us: "array[float]" = field(default_factory=lambda: array("d"))
    spreads_pct: "array[float]" = field(default_factory=lambda: array("d"))


def load_series(folder: Path, warn: Notice) -> tuple[list[Series], dict[str, Entry]]:
    """Also gives the entries of the sound files, by name, so that `store.entries` need not read them again."""
    paths = sorted(folder.glob("*.json"), key=lambda path: path.name)
    batches = forked_map(_read, [paths[at : at + _FILES_PER_BATCH] for at in range(0, len(paths), _FILES_PER_BATCH)])
    for problem in (problem for batch in batches for problem in batch.problems):
        warn(f"Passing over {problem}")
    series = _series(batches) if any(batch.examples for batch in batches) else []
    series.sort(key=lambda each: (each.device or "", each.op, repr(each.method), each.mode, each.impl))
    return series, {name: entry for batch in batches for name, entry in batch.entries.items()}


def _read(paths: Sequence[Path]) -> _Batch:
    batch = _Batch()
    places: dict[object, int] = {}
    last: object = None
    described = array("i")
    for path in paths:
        try:
            run = _load(path)
        except UserError as error:
            batch.problems.append(str(error))
            continue
        if isinstance(run, _RunWithEntry):
            batch.entries[path.name] = Entry(**{name: getattr(run, name) for name in Entry.__struct_fields__})
        if run.kind not in TIMED_KINDS:
            continue
        device, results = run.environment.device, run.results
        descriptions = list(map(_description, results))
        if last != (last := (device, descriptions)):
            described = array("i")
            for result, (op, impl, case, *rest) in zip(results, descriptions, strict=True):
                # By its text, since a series keeps the order and the types of its first case's parameters.
                described.append(places.setdefault((device, op, impl, repr(case), *rest), len(places)))
                batch.examples += [(device, result)] * (len(places) - len(batch.examples))
        batch.described += described
        batch.times_us.fromlist([each.time_us or 0.0 for each in results])
        batch.spreads_pct.fromlist([each.spread_pct or 0.0 for each in results])
        batch.runs.append(_Run(run.schema, run.id, run.environment, [], run.kind, run.started, run.shards))
        batch.counts.append(len(results))
    return batch


def _load(path: Path) -> _Run:
    with contextlib.suppress(UserError):
        return store.load_as(path, _RunWithEntry)
    # Its times still count if only a field of the entry is damaged.
    return store.load_as(path, _Run)


def _series(batches: Sequence[_Batch]) -> list[Series]:
    """In the order in which the files first have them."""
    runs = [run for batch in batches for run in batch.runs]
    examples = [example for batch in batches for example in batch.examples]
    offsets = np.cumsum([0, *(len(batch.examples) for batch in batches[:-1])], dtype=np.int32)
    described = np.concatenate([batch.described + at for batch, at in zip(batches, offsets, strict=True)])
    run_of = np.repeat(np.arange(len(runs), dtype=np.int32), [count for batch in batches for count in batch.counts])
    times_us = np.concatenate([batch.times_us for batch in batches])
    times_us[(times_us <= 1e-6) | (times_us >= 1e15)] = 0
    spreads_pct = np.concatenate([batch.spreads_pct for batch in batches])
    results = [result for _, result in examples]
    statuses, verdicts = (_objects(list(map(attrgetter(name), results))) for name in ("status", "verdict"))
    codes = _objects([(each.impl_hash, each.imports_hash, each.op_hash) for each in results])
    origins = _origins(runs, results, run_of, described)
    start_order = np.unique([run.started or "" for run in runs], return_inverse=True)[1]

    found = []
    for rows in _rows_by_series(runs, examples, run_of, described):
        device, first = examples[described[rows[0]]]
        rows = rows[np.argsort(start_order[run_of[rows]], kind="stable")]
        own = described[rows]
        readings = Readings(origins[rows], statuses[own], times_us[rows], spreads_pct[rows], verdicts[own], codes[own])
        found.append(Series(device, first.op, first.impl, first.case, first.method or Method(), first.mode, readings))
    return found


def _rows_by_series(
    runs: Sequence[_Run], examples: Sequence[tuple[str | None, _Result]], run_of: NDArray[Any], described: NDArray[Any]
) -> list[NDArray[np.intp]]:
    """Without tests, skipped results, and copies of a run."""
    numbers: dict[object, int] = {}
    keys = (
        (device, each.op, each.impl, frozenset(each.case.items()), each.method, each.mode) for device, each in examples
    )
    series_of = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    # numpy sorts small integers in linear time.
    series_of = series_of.astype(np.min_scalar_type(len(numbers)))[described]
    counts = np.array([each.role == "benchmark" and each.status != "skipped" for _, each in examples])
    firsts: dict[str, int] = {}
    is_original = np.array([firsts.setdefault(run.id, index) == index for index, run in enumerate(runs)])
    rows = np.flatnonzero(counts[described] & is_original[run_of])
    rows = rows[np.argsort(series_of[rows], kind="stable")]
    groups = np.split(rows, np.flatnonzero(np.diff(series_of[rows])) + 1)
    return sorted(filter(len, groups), key=lambda group: int(group[0]))


def _origins(
    runs: Sequence[_Run], examples: Sequence[_Result], run_of: NDArray[Any], described: NDArray[Any]
) -> NDArray[np.object_]:
    """Of each result. One that a shard measured has that shard's environment."""
    found: NDArray[np.object_] = _objects([Origin(run.id, run.started or "", run.environment) for run in runs])[run_of]
    edges = np.searchsorted(run_of, np.arange(len(runs) + 1))
    for run, low, high in zip(runs, edges, edges[1:], strict=False):
        known = ((number, shard.environment) for number, shard in enumerate(run.shards) if shard.environment)
        own: dict[int | None, Origin] = {number: Origin(run.id, run.started or "", each) for number, each in known}
        if own:
            shards = (examples[index].shard for index in described[low:high].tolist())
            found[low:high] = _objects(list(map(own.get, shards, found[low:high])))
    return found


def _objects(values: Sequence[object]) -> NDArray[np.object_]:
    """np.array would take tuples apart."""
    return np.fromiter(values, object, len(values))
