"""The results folder: save runs in it, and load them."""

import contextlib
import os
import re
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import TypeVar

import msgspec

from kbench.errors import UserError
from kbench.records.encode import JSON_END, csv_line, json_end_with, run_csv, run_json, without_partial_result
from kbench.records.schema import SCHEMA, Environment, Nightly, Pin, Run
from kbench.system.atomic import replace_end_atomically, replace_end_in_place, write_atomically
from kbench.system.outputs import make_folder
from kbench.system.paths import is_file
from kbench.text import as_utf8

MAX_RUN_BYTES = 1 << 30

# Replacing a file costs as much as the file is long. A run may spend this much on it for each row, and for each second
# that the row took. So only the rows of a long run of quick cases are appended in place.
_REPLACED_BYTES = 256 << 10
_REPLACED_BYTES_PER_S = 1 << 20

_ID = re.compile(r"(\d{4})(\d\d)(\d\d)-(\d\d)(\d\d)(\d\d)-[0-9a-f]{6}")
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
    night: Nightly | None = None
    pin: Pin | None = None


Entries = list[tuple[Path, Entry | None]]


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


def new_id() -> str:
    return f"{datetime.now(timezone.utc):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def check_writable(folder: Path) -> None:
    """Find a full disk or a read-only folder before the work rather than after it."""
    try:
        make_folder(folder)
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(bytes(1 << 16))
            probe.flush()
    except OSError as error:
        cause = "it is a file, not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise UserError(f"cannot write results to {folder}: {cause}. Choose another folder with --out.") from None


def run_path(folder: Path, run: Run) -> Path:
    return folder / f"{run.id}.json"


def save(run: Run, path: Path) -> None:
    with _saving(path):
        write_atomically(path, run_json(run))
        write_atomically(path.with_suffix(".csv"), run_csv(run).encode())


def save_last_result(run: Run, path: Path, elapsed_s: float) -> None:
    """The files hold the run but for its last result, which took `elapsed_s` to measure."""
    table, result = path.with_suffix(".csv"), run.results[-1]
    with _saving(path):
        if not (_ends_with(path, JSON_END) and _ends_with(table, b"\n")):
            save(run, path)
            return
        in_place = path.stat().st_size > _REPLACED_BYTES + _REPLACED_BYTES_PER_S * elapsed_s
        replace_end = replace_end_in_place if in_place else replace_end_atomically
        replace_end(path, JSON_END, json_end_with(result))
        replace_end(table, b"", csv_line(run, result).encode())


@contextlib.contextmanager
def _saving(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot save {path}: {error.strerror}. What was saved before is intact.") from None


def _ends_with(path: Path, end: bytes) -> bool:
    """False before the first result, and for a file that someone has removed or rewritten since."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        file.seek(-len(end), os.SEEK_END)
        return file.read() == end
    return False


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


def entries(folder: Path, known: Mapping[str, Entry] | None = None) -> Entries:
    """The folder's JSON files, newest first. One that is damaged or foreign has no entry, nor has a run of which only
    the other files are left. `known` has the entries of files that were read just now, by name."""
    paths: set[Path] = set()
    # A folder that may not be read is not an empty one.
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        listed = (path for path in folder.iterdir() if path.suffix == ".json" or _is_of_a_run(path))
        paths = {path.with_suffix(".json") for path in listed}
    found = []
    for path in paths:
        entry, changed = None, ""
        with contextlib.suppress(UserError, OSError, msgspec.DecodeError, UnicodeError, RecursionError):
            changed = _changed(path)
            entry = (known and known.get(path.name)) or msgspec.json.decode(_read(path), type=Entry)
        found.append(((entry and entry.started) or _started_by_name(path) or changed, changed, path, entry))
    return [(path, entry) for *_, path, entry in sorted(found, key=lambda row: row[:3], reverse=True)]


def is_named_as_run(path: Path) -> bool:
    return bool(_ID.fullmatch(path.stem))


def field_of_damaged(path: Path, name: str) -> str | None:
    """A field from the top of a run's file, as JSON, if that much of it is left."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        match = re.search(rf'\n "{name}": (.*),\r?\n', file.read(1 << 12).decode(errors="replace"))
        return match[1] if match else None
    return None


def _is_of_a_run(path: Path) -> bool:
    return path.suffix in (".csv", ".md", ".xml") and is_named_as_run(path)


def _changed(path: Path) -> str:
    return datetime.fromtimestamp(path.stat().st_mtime, timezone.utc).isoformat(timespec="microseconds")


def _started_by_name(path: Path) -> str | None:
    """The latest that it can have started. A name gives whole seconds."""
    if not (match := _ID.fullmatch(path.stem)):
        return None
    second = "{}-{}-{}T{}:{}:{}".format(*match.groups())
    written = [_changed(each) for each in (path, path.with_suffix(".csv")) if is_file(each)]
    return max(second, min([f"{second}.999999", *written]))


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_RUN_BYTES:
            raise UserError(f"{path}: larger than the limit of {MAX_RUN_BYTES >> 30} GiB for a run")
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    return without_partial_result(as_utf8(data))
