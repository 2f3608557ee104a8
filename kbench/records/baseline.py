"""The baseline. It is worked out from a folder's runs, so two folders can be merged by copying their files.

In order of time: a complete nightly run adds the rows that had no baseline, `accept` replaces some, and `set` all.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from kbench.errors import UserError
from kbench.records import store
from kbench.records.schema import Result, RowKey, Run, row_key
from kbench.records.store import Entries, Entry


@dataclass
class Baseline:
    """Of one model of GPU."""

    rows: dict[RowKey, tuple[Result, Run]] = field(default_factory=dict)
    # The runs that it is made of, oldest first.
    runs: list[Run] = field(default_factory=list)

    @property
    def ids(self) -> list[str]:
        return [run.id for run in self.runs]

    def add(self, run: Run) -> None:
        rows = [result for result in run.results if result.role == "benchmark"]
        if run.pin is None:
            rows = [result for result in rows if result.status == "pass" and result.verdict == "new"]
            rows = [result for result in rows if row_key(result) not in self.rows]
        for result in rows:
            # A row that is accepted as gone has no time.
            self.rows.pop(row_key(result), None)
            if result.status == "pass":
                self.rows[row_key(result)] = result, run
        self.runs.append(run)

    def as_run(self, keys: Iterable[RowKey] | None = None) -> Run:
        """Under the id and the environment of the last run that it was taken from."""
        rows = [self.rows[key] for key in (self.rows if keys is None else keys)]
        jobs = {(job.op, job.impl): job for run in self.runs for job in run.jobs}
        last = self.runs[-1]
        return msgspec.structs.replace(
            last,
            id=last.pin.source if last.pin else last.id,
            kind="run",
            tag="baseline",
            night=None,
            pin=None,
            jobs=[jobs[name] for name in dict.fromkeys((each.op, each.impl) for each, _ in rows) if name in jobs],
            results=[each if run is last else msgspec.structs.replace(each, shard=None) for each, run in rows],
        )


def makes_baseline(entry: Entry) -> bool:
    return entry.complete and bool(entry.pin or (entry.night and entry.night.adopted))


def load_baseline(entries: Entries, device: str | None) -> Baseline:
    own = [(path, entry) for path, entry in entries if entry and entry.environment.device == device]
    parts = [(path, entry) for path, entry in own if makes_baseline(entry)]
    start = next((index for index, (_, entry) in enumerate(parts) if entry.pin and entry.pin.action == "set"), None)
    baseline = Baseline()
    for path, _ in reversed(parts if start is None else parts[: start + 1]):
        baseline.add(store.load(path))
    _require_whole(own)
    return baseline


def load_baselines(folder: Path) -> list[Baseline]:
    """One for each model of GPU, and first that of the newest run."""
    entries = store.entries(folder)
    pinned = {entry.environment.device for _, entry in entries if entry and makes_baseline(entry)}
    devices = dict.fromkeys(entry.environment.device for _, entry in entries if entry)
    if not pinned:
        raise UserError(f"{folder} has no baseline. The first complete `kbench nightly` makes one.")
    return [load_baseline(entries, device) for device in devices if device in pinned]


def _require_whole(own: Sequence[tuple[Path, Entry]]) -> None:
    """Otherwise the next nightly run would quietly take the place of a lost baseline, with any regression in it."""
    present = {entry.id for _, entry in own}
    for path, entry in own:
        if entry.pin and entry.pin.action == "set":
            return
        if entry.night and entry.night.baseline:
            for lost in set(entry.night.baseline) - present:
                raise UserError(
                    f"{path.parent / f'{lost}.json'} is part of the baseline, and is missing or damaged. Put it back, "
                    "or choose a new baseline with `kbench baseline set RUN`."
                )
            return
