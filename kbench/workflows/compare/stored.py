"""Choose the stored runs to compare, and compare them in the light of how much earlier runs differed."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kbench.errors import NoAnswer, UserError, unknown
from kbench.records import store
from kbench.records.comparison import Comparison
from kbench.records.labels import out_flag
from kbench.records.lookup import newest_first, open_run, require_no_newer_damaged
from kbench.records.results import narrowed
from kbench.records.schema import NOT_COMPARED, TIMED_KINDS, Run
from kbench.selection.stored_rows import RowFilter
from kbench.text import Notice
from kbench.workflows.compare.differences import obstacles
from kbench.workflows.compare.follow_up import add_stored_follow_ups
from kbench.workflows.compare.live import live_comparison
from kbench.workflows.compare.matching import match
from kbench.workflows.compare.verdicts import Criteria, compare_stored

_HISTORY_RUNS = 10
_HISTORY_BYTES = 8 << 20


@dataclass(frozen=True)
class CompareConfig:
    # Names of stored runs. Without B it is the run that goes with A, and without either the last two that go together.
    a: str | None
    b: str | None
    rows: RowFilter
    criteria: Criteria
    out: Path


def compare_named_runs(config: CompareConfig, warn: Notice) -> Comparison:
    rows = config.rows
    given = [name for name in (config.a, config.b) if name is not None]
    runs = [timed_run(name, config.out, warn) for name in given]
    for name, run in zip(given, runs, strict=True):
        require_no_newer_damaged(run, name, config.out)
    if len(runs) == 1 and runs[0].duels:
        runs[0].duels = [pair for pair in runs[0].duels if rows.admits(pair.op, pair.name)]
        return live_comparison(runs[0], config.criteria, config.out)
    if len(runs) < 2:
        named, runs = runs, _with_partner(runs[0], config, warn) if runs else _last_two(config, warn)
        for run in (run for run in runs if run not in named):
            require_no_newer_damaged(run, None, config.out)
    if not runs:
        raise NoAnswer(
            f"{config.out} holds no two runs with the same rows, device and method. Name A and B to see why."
        )
    for kind, names in (("op", rows.ops), ("impl", rows.impls)):
        known = {getattr(result, kind) for run in runs for result in run.results}
        for name in set(names) - known:
            raise unknown(f"{kind} in these runs", name, known)
    a, b = (narrowed(run, rows.ops, rows.impls) for run in runs)
    return compare_runs(a, b, config.criteria, config.out)


def compare_runs(a: Run, b: Run, criteria: Criteria, out: Path) -> Comparison:
    comparison = compare_stored(a, b, criteria, _recent_runs(out))
    add_stored_follow_ups(comparison, a, b, out_flag(out))
    return comparison


def timed_run(name: str, out: Path, warn: Notice) -> Run:
    """Here `latest` passes over the kinds of run that are not compared."""
    if name == "latest":
        for _, run in newest_first(out, warn):
            if run.kind not in NOT_COMPARED:
                return run
    path, run = open_run(name, out, lambda _: None)
    if run.kind in NOT_COMPARED:
        raise UserError(f"{path}: {NOT_COMPARED[run.kind]}")
    return run


def _timed_runs(config: CompareConfig, warn: Notice) -> Iterator[Run]:
    return (run for _, run in newest_first(config.out, warn) if run.kind in TIMED_KINDS)


def _with_partner(run: Run, config: CompareConfig, warn: Notice) -> list[Run]:
    """With the newest other run that can be compared with it, in order of time."""
    for other in _timed_runs(config, warn):
        if other.id != run.id and _comparable(narrowed(other, config.rows.ops, config.rows.impls), run):
            return sorted([run, other], key=lambda each: each.started or "")
    return []


def _last_two(config: CompareConfig, warn: Notice) -> list[Run]:
    stored = (narrowed(run, config.rows.ops, config.rows.impls) for run in _timed_runs(config, warn))
    runs: Iterator[Run] = (run for run in stored if run.results)
    passed_over: list[str] = []
    while run := next(runs, None):
        # tee loads each file once, and only as far back as the search goes.
        runs, earlier = itertools.tee(runs)
        if other := next((each for each in earlier if _comparable(each, run)), None):
            if passed_over:
                warn(f"Passing over {passed_over[0]}: no earlier run has its rows, device and method.")
            return [other, run]
        passed_over.append(run.id)
    return []


def _recent_runs(out: Path) -> list[Run]:
    """Bounded, so that a full folder does not slow every comparison."""
    runs: list[Run] = []
    room = _HISTORY_BYTES
    with contextlib.suppress(OSError):
        for path in sorted(out.glob("*.json"), key=lambda path: path.stat().st_mtime, reverse=True):
            if len(runs) < _HISTORY_RUNS and (size := path.stat().st_size) <= room:
                room -= size
                with contextlib.suppress(UserError):
                    runs += [run] if (run := store.load(path)).kind in TIMED_KINDS else []
    return sorted(runs, key=lambda run: run.started or "", reverse=True)


def _comparable(a: Run, b: Run) -> bool:
    if obstacles(a, b, None, None):
        return False
    shared = (each for each in match(a, b) if each.a and each.b and {each.a.status, each.b.status} != {"skipped"})
    return any(not obstacles(a, b, each.a, each.b) for each in shared)
