"""The baseline. It is worked out from a folder's runs, so two folders can be merged by copying their files.

In order of time: a complete nightly run adds the rows that had no baseline, `accept` replaces some, and `set` all.
"""

import csv
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from kbench.errors import UserError
from kbench.records import store
from kbench.records.results import job_key
from kbench.records.schema import Result, RowKey, Run, row_key
from kbench.records.store import Entries, Entry
from kbench.system.paths import is_file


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
        jobs = {job_key(job): job for run in self.runs for job in run.jobs}
        last = self.runs[-1]
        return msgspec.structs.replace(
            last,
            id=last.pin.source if last.pin else last.id,
            kind="run",
            tag="baseline",
            night=None,
            pin=None,
            jobs=[jobs[name] for name in dict.fromkeys(job_key(each) for each, _ in rows) if name in jobs],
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
        baseline.add(_loaded_whole(path))
    _require_whole(entries, device)
    return baseline


def load_baselines(folder: Path) -> list[Baseline]:
    """One for each model of GPU, and first that of the newest run."""
    entries = store.entries(folder)
    pinned = {entry.environment.device for _, entry in entries if entry and makes_baseline(entry)}
    devices = dict.fromkeys(entry.environment.device for _, entry in entries if entry)
    for device in devices or [None]:
        _require_whole(entries, device)
    if not pinned:
        raise UserError(f"{folder} has no baseline. The first complete `kbench nightly` makes one.")
    return [load_baseline(entries, device) for device in devices if device in pinned]


def _require_whole(entries: Entries, device: str | None) -> None:
    """Otherwise the next nightly run would quietly take the place of a lost baseline, with any regression in it.

    A judged nightly run lists the baseline's files, so only a file that is newer has to answer for itself.
    """
    present = {entry.id: entry for _, entry in entries if entry}
    for path, entry in entries:
        if entry is None:
            if path.stem not in present and _may_make_baseline(path, device):
                raise _lost(path, "may be")
        elif entry.environment.device == device and entry.pin and entry.pin.action == "set":
            if not entry.complete:
                raise _lost(path, "is")
            return
        elif entry.environment.device == device and entry.night and entry.night.baseline:
            for name in entry.night.baseline:
                if not (name in present and makes_baseline(present[name])):
                    raise _lost(path.with_name(f"{name}.json"), "is")
            return


def _may_make_baseline(path: Path, device: str | None) -> bool:
    """Of a run that is missing or damaged, by what is left of it and by its CSV. With no device, for any."""
    if not store.is_named_as_run(path) or store.field_of_damaged(path, "kind") not in (None, '"nightly"', '"baseline"'):
        return False
    try:
        lines = path.with_suffix(".csv").read_text(encoding="utf-8-sig").splitlines(keepends=True)
        table = csv.DictReader(lines)
        rows = list(table)
    except (OSError, ValueError, csv.Error):
        return True
    if "verdict" not in (table.fieldnames or ()) or not lines[-1].endswith("\n"):
        return True
    # 0.1.0 wrote no kind, and its plain runs cannot be told from its changes of the baseline.
    kind = "nightly" if is_file(path.with_suffix(".md")) else "baseline"
    own = (row for row in rows if device in (None, row.get("device")))
    return any(row.get("kind", kind) == "baseline" or row["verdict"] == "new" for row in own)


def _lost(path: Path, certainty: str) -> UserError:
    remedy = "" if certainty == "is" else f" If it was no part of the baseline, remove all of {path.stem}.*"
    return UserError(
        f"{path} {certainty} part of the baseline, and is missing or damaged. Put it back, or choose a new baseline "
        f"with `kbench baseline set RUN`.{remedy}"
    )


def _loaded_whole(path: Path) -> Run:
    run = store.load(path)
    rows = [result for result in run.results if result.role == "benchmark"]
    if not rows or (run.night and run.night.adopted != sum(result.verdict == "new" for result in rows)):
        raise _lost(path, "is")
    return run
