"""The results folder: save runs in it, and find them again."""

import contextlib
import secrets
import tempfile
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

import msgspec

from kbench.errors import UserError, unknown
from kbench.records.encode import run_csv, run_json
from kbench.records.schema import SCHEMA, Environment, Night, Pin, Run
from kbench.system.atomic import write_atomically
from kbench.text import as_utf8

MAX_RUN_BYTES = 1 << 30

_OPENING = b'{\n "schema": %d,' % SCHEMA

Record = TypeVar("Record", bound=msgspec.Struct)


class _Version(msgspec.Struct):
    schema: int


class Entry(msgspec.Struct):
    """Enough of a stored run to choose it, at a fraction of the cost of loading it."""

    schema: int
    id: str
    tag: str | None = None
    started: str | None = None
    complete: bool = False
    kind: str = "run"
    environment: Environment = Environment()
    night: Night | None = None
    pin: Pin | None = None


Entries = list[tuple[Path, Entry | None]]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def new_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def check_writable(folder: Path) -> None:
    """Find a full disk or a read-only folder before the work rather than after it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(bytes(1 << 16))
            probe.flush()
    except OSError as error:
        cause = "it is a file, not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise UserError(f"cannot write results to {folder}: {cause}. Choose another folder with --out.") from None


def save(run: Run, path: Path) -> None:
    try:
        write_atomically(path, run_json(run))
        write_atomically(path.with_suffix(".csv"), run_csv(run).encode())
    except OSError as error:
        raise UserError(f"cannot save {path}: {error.strerror}. What was saved before is intact.") from None


def load(path: Path) -> Run:
    return load_as(path, Run)


def load_as(path: Path, kind: type[Record]) -> Record:
    """`kind` has some or all of a run's fields."""
    data = _read(path)
    try:
        # kbench writes the version first, and then the file need not be read twice.
        schema = SCHEMA if data.startswith(_OPENING) else msgspec.json.decode(data, type=_Version).schema
        if schema > SCHEMA:
            raise UserError(f"{path}: schema {schema} is newer than this kbench reads ({SCHEMA}). Upgrade kbench.")
        return msgspec.json.decode(data, type=kind)
    except msgspec.ValidationError as error:
        raise UserError(f"{path}: not a kbench run: {error}") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UserError(f"{path}: cut short or not JSON: {error}") from None


def entries(folder: Path) -> Entries:
    """The folder's JSON files, newest first. One that is damaged or foreign has no entry, and goes by its own date."""
    found = []
    for path in folder.glob("*.json"):
        entry, changed = None, ""
        with contextlib.suppress(UserError, OSError, msgspec.DecodeError, UnicodeError, RecursionError):
            changed = datetime.fromtimestamp(path.stat().st_mtime, UTC).isoformat(timespec="microseconds")
            entry = msgspec.json.decode(_read(path), type=Entry)
        found.append(((entry and entry.started) or changed, changed, path, entry))
    return [(path, entry) for *_, path, entry in sorted(found, key=lambda row: row[:3], reverse=True)]


def newest_first(folder: Path, warn: Callable[[str], None]) -> Iterator[tuple[Path, Run]]:
    """A move of the baseline measured nothing, and is left out."""
    for path in (path for path, entry in entries(folder) if not (entry and entry.pin)):
        try:
            yield path, load(path)
        except UserError as error:
            warn(f"Passing over {error}")


def open_run(name: str, folder: Path, warn: Callable[[str], None]) -> tuple[Path, Run]:
    """`latest` is the newest run that loads. Any other name but `baseline` is resolved by `find`."""
    if name == "baseline" and not is_file(Path(name)):
        from kbench.records.baseline import load_baselines

        return folder, load_baselines(folder)[0].as_run()
    if name == "latest" and not is_file(Path(name)) and (latest := next(newest_first(folder, warn), None)):
        return latest
    path = find(name, folder)
    return path, load(path)


def find(name: str, folder: Path) -> Path:
    """Resolve a file, a tag, a run id or the start of one."""
    path = Path(name)
    if path.suffix.lower() == ".csv" and is_file(path):
        if not is_file(path.with_suffix(".json")):
            raise UserError(f"{path}: a CSV has no samples. The JSON of the same name is needed beside it.")
        return path.with_suffix(".json")
    if is_file(path):
        return path
    known = [(stored, entry) for stored, entry in entries(folder) if entry and name != "latest"]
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


def is_file(path: Path) -> bool:
    """Like Path.is_file, which raises for a name that is too long or a folder that may not be read."""
    try:
        return path.is_file()
    except OSError:
        return False


def is_folder(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError:
        return False


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_RUN_BYTES:
            raise UserError(f"{path}: larger than the limit of {MAX_RUN_BYTES >> 30} GiB for a run")
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    return as_utf8(data)
