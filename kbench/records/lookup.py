"""Find the stored run that a user names."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from kbench.errors import NoAnswer, UserError, unknown
from kbench.records import store
from kbench.records.baseline import load_baselines
from kbench.records.schema import Run
from kbench.system.paths import is_file
from kbench.text import Notice


def newest_first(folder: Path, warn: Notice) -> Iterator[tuple[Path, Run]]:
    """A change of the baseline measured nothing, and is left out."""
    for path in (path for path, entry in store.entries(folder) if not (entry and entry.pin) and os.path.lexists(path)):
        try:
            yield path, store.load(path)
        except UserError as error:
            warn(f"Passing over {error}")


def open_run(name: str, folder: Path, warn: Notice) -> tuple[Path, Run]:
    """`latest` is the newest run that loads. Any other name but `baseline` is resolved by `find_run`."""
    if name == "baseline" and not is_file(Path(name)):
        return folder, load_baselines(folder)[0].as_run()
    if name == "latest" and not is_file(Path(name)) and (latest := next(newest_first(folder, warn), None)):
        return latest
    path = find_run(name, folder)
    return path, store.load(path)


def require_no_newer_damaged(run: Run, name: str | None, folder: Path) -> None:
    """For a run that was chosen as the newest of some kind. A gate must not judge the one before in its place."""
    by_tag = name not in (None, "latest")
    if by_tag and (name != run.tag or name == "baseline"):
        return
    for path, entry in store.entries(folder):
        if entry and entry.id == run.id:
            return
        if store.is_named_as_run(path) and not _loads(path, entry):
            if by_tag and store.field_of_damaged(path, "tag") not in (None, msgspec.json.encode(name).decode()):
                continue
            raise NoAnswer(
                f"{path} is damaged or missing, and may be the run that is meant. Name the runs by their ids, or "
                f"remove all of {path.stem}.*"
            )


def _loads(path: Path, entry: store.Entry | None) -> bool:
    with contextlib.suppress(UserError):
        return bool(entry and store.load(path))
    return False


def find_run(name: str, folder: Path) -> Path:
    """Resolve a file, a tag, a run id or the start of one."""
    path = Path(name)
    if path.suffix.lower() == ".csv" and is_file(path):
        if not is_file(path.with_suffix(".json")):
            raise UserError(f"{path}: a CSV has no samples. The JSON of the same name is needed beside it.")
        return path.with_suffix(".json")
    if is_file(path):
        return path
    known = [(stored, entry) for stored, entry in store.entries(folder) if entry and name != "latest"]
    for stored, entry in known:
        if name in (entry.tag, entry.id):
            return stored
    if is_file(folder / f"{name}.json"):
        return folder / f"{name}.json"
    matches = {entry.id: stored for stored, entry in known if name and entry.id.startswith(name)}
    if len(matches) == 1:
        return next(iter(matches.values()))
    if matches:
        raise UserError(f"'{name}' starts the ids of {len(matches)} runs: {', '.join(list(matches)[:5])}")
    if path.suffix.lower() in (".json", ".csv"):
        raise UserError(f"{path}: no such file")
    if not known:
        raise UserError(f"no runs in {folder}. Make one with `kbench run`, or name another folder with --out.")
    raise unknown("run", name, ["latest", *(entry.tag or entry.id for _, entry in known)])
