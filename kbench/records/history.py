"""Each row of a folder's runs, through time. It is read from the run files every time, so there is no index."""

import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from kbench.errors import UserError
from kbench.records import store
from kbench.records.schema import FORWARD, TIMED_KINDS, Case, Environment, Method
from kbench.text import Notice


class Reading(Struct, gc=False):
    """One row in one run."""

    run: str
    started: str
    environment: Environment
    status: str
    time_us: float | None
    spread_pct: float | None
    verdict: str | None
    # The hashes of the impl, of what it imports, and of the op.
    code: tuple[str | None, str | None, str | None]


class Series(Struct):
    device: str | None
    op: str
    impl: str
    case: Case
    method: Method
    mode: str
    # Oldest first.
    readings: list[Reading]

    @property
    def timed(self) -> list[Reading]:
        return [each for each in self.readings if each.time_us]


class Step(Struct, kw_only=True):
    # Of the first run on the new level, among the series' timed readings.
    index: int
    run: str
    previous_run: str
    started: str
    before_us: float
    after_us: float
    change_pct: float
    from_commit: str | None
    to_commit: str | None
    # One of the two runs had changes that were not committed.
    dirty: bool
    # What differs between those two runs.
    code: list[str]
    environment: list[str]


History = Sequence[tuple[Series, list[Step]]]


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


def load_series(folder: Path, warn: Notice) -> list[Series]:
    found: dict[object, Series] = {}
    codes: dict[object, tuple[str | None, str | None, str | None]] = {}
    seen = set()
    for path in sorted(folder.glob("*.json")):
        try:
            run = store.load_as(path, _Run)
        except UserError as error:
            warn(f"Passing over {error}")
            continue
        if run.kind not in TIMED_KINDS or run.id in seen:
            continue
        seen.add(run.id)
        device, shards = run.environment.device, dict(enumerate(shard.environment for shard in run.shards))
        for each in run.results:
            if each.role != "benchmark" or each.status == "skipped":
                continue
            key = (device, each.op, each.impl, frozenset(each.case.items()), each.method, each.mode)
            if key not in found:
                found[key] = Series(device, each.op, each.impl, each.case, each.method or Method(), each.mode, [])
            code = (each.impl_hash, each.imports_hash, each.op_hash)
            found[key].readings.append(
                Reading(
                    run.id,
                    run.started or "",
                    run.environment if each.shard is None else shards.get(each.shard) or run.environment,
                    sys.intern(each.status),
                    each.time_us if each.time_us and 1e-6 < each.time_us < 1e15 else None,
                    each.spread_pct,
                    each.verdict and sys.intern(each.verdict),
                    codes.setdefault(code, code),
                )
            )
    for series in found.values():
        series.readings.sort(key=lambda each: each.started)
    return sorted(
        found.values(), key=lambda each: (each.device or "", each.op, repr(each.method), each.mode, each.impl)
    )
