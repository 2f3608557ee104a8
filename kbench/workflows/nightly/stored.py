"""A folder's nightly runs: finding the recent ones, and removing old ones."""

import contextlib
import shutil
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from kbench.errors import UserError
from kbench.records import store
from kbench.records.baseline import makes_baseline
from kbench.records.schema import Nightly, Run
from kbench.records.store import Entries, Entry
from kbench.text import Notice


def _nightly_runs_before(entries: Entries, run: Run) -> Iterator[tuple[Path, Entry]]:
    """Newest first."""
    for path, entry in entries:
        if entry and entry.night and entry.id != run.id and (entry.started or "") <= (run.started or ""):
            yield path, entry


def recent_runs(entries: Entries, run: Run, count: int, warn: Notice) -> list[Run]:
    """The last complete ones of each suite on this model of GPU, oldest first."""
    seen: dict[str, int] = {}
    found = []
    for path, entry in _nightly_runs_before(entries, run):
        assert entry.night
        if entry.complete and entry.environment.device == run.environment.device:
            seen[entry.night.suite] = seen.get(entry.night.suite, 0) + 1
            try:
                found += [store.load(path)] if seen[entry.night.suite] <= count else []
            except UserError as error:
                warn(f"Passing over {error}")
    return found[::-1]


def last_judged(entries: Entries, run: Run) -> Nightly | None:
    """The suite's nightly run before this one. One that could not start has no device, and belongs to any."""
    devices = (None, run.environment.device)
    for _, entry in _nightly_runs_before(entries, run):
        alike = entry.night and run.night and entry.night.suite == run.night.suite and entry.night.exit_code is not None
        if alike and (entry.environment.device in devices or run.environment.device is None):
            return entry.night
    return None


def prune(entries: Entries, run: Run, keep: int) -> int:
    """Remove this suite's nightly runs on this model of GPU, but for the newest `keep` and those that someone needs."""
    pinned = {entry.pin.source for _, entry in entries if entry and entry.pin}
    own = (
        (path, entry)
        for path, entry in _nightly_runs_before(entries, run)
        if entry.night and run.night and entry.night.suite == run.night.suite
        if entry.environment.device in (None, run.environment.device)
    )
    old = [path for path, entry in islice(own, keep - 1, None) if not _needed(entry, pinned)]
    for path in old:
        for suffix in (".csv", ".md", ".xml", ".json"):
            with contextlib.suppress(OSError):
                path.with_suffix(suffix).unlink()
        for folder in ("logs", "shards"):
            if path.stem.strip("."):
                shutil.rmtree(path.parent / folder / path.stem, ignore_errors=True)
    return len(old)


def _needed(entry: Entry, pinned: set[str]) -> bool:
    return makes_baseline(entry) or entry.id in pinned or entry.tag is not None
