"""Choose the stored runs to compare, and compare them in the light of how much earlier runs differed."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

from kbench.cli import options, output
from kbench.errors import UserError
from kbench.records import store
from kbench.records.comparison import Comparison
from kbench.records.schema import TIMED_KINDS, Run
from kbench.workflows.compare.differences import obstacles
from kbench.workflows.compare.follow_up import settle_stored
from kbench.workflows.compare.matching import match, narrowed
from kbench.workflows.compare.verdicts import Terms, compare_stored

_HISTORY_RUNS = 10
_HISTORY_BYTES = 8 << 20


def compared(a: Run, b: Run, terms: Terms, out: Path) -> Comparison:
    comparison = compare_stored(a, b, terms, history(out))
    settle_stored(comparison, a, b, options.out_flag(out))
    return comparison


def timed_run(name: str, out: Path, warn: Callable[[str], None] = output.say) -> Run:
    """Here `latest` passes over `kbench test` runs, which have no times."""
    if name == "latest":
        for _, run in store.newest_first(out, warn):
            if run.kind != "test":
                return run
    path, run = store.open_run(name, out, lambda _: None)
    if run.kind == "test":
        raise UserError(f"{path}: a run of `kbench test` has no times to compare")
    return run


def partner(run: Run, out: Path, ops: list[str], impls: list[str]) -> Run | None:
    """The newest other run that can be compared with this one."""
    for _, other in store.newest_first(out, output.say):
        if other.id != run.id and other.kind in TIMED_KINDS and _comparable(narrowed(other, ops, impls), run):
            return other
    return None


def last_two(out: Path, ops: list[str], impls: list[str]) -> tuple[Run, Run] | None:
    stored = (narrowed(run, ops, impls) for _, run in store.newest_first(out, output.say))
    runs: Iterator[Run] = (run for run in stored if run.kind in TIMED_KINDS and run.results)
    passed_over: list[str] = []
    while run := next(runs, None):
        # tee loads each file once, and only as far back as the search goes.
        runs, earlier = itertools.tee(runs)
        if other := next((each for each in earlier if _comparable(each, run)), None):
            if passed_over:
                output.say(f"Passing over {passed_over[0]}: no earlier run has its rows, device and method.")
            return other, run
        passed_over.append(run.id)
    return None


def history(out: Path) -> list[Run]:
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
