"""TOML files, with errors that name the line."""

import bisect
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import tomli

from kbench.errors import UserError, unknown
from kbench.system.paths import shown
from kbench.system.reading import read_bytes

TOML_SCHEMA = 1

Keys = Sequence[str | int]
Record = TypeVar("Record", bound=msgspec.Struct)


@dataclass(frozen=True)
class Document:
    path: Path
    lines: list[str]
    data: dict[str, Any]

    def error(self, keys: Keys, cause: object) -> UserError:
        return UserError(f"{shown(self.path)}, line {_line_of(self.lines, keys)}: {cause}")

    def record(self, keys: Keys, kind: type[Record]) -> Record:
        """The table at `keys` as a typed record. A misspelt key is an error, since ignoring it changes what runs."""
        table = _lookup(self.data, keys)
        if not isinstance(table, dict):
            raise self.error(keys, f"'{keys[-1]}' must be a table")
        for key in table:
            if key not in kind.__struct_fields__:
                raise self.error([*keys, key], unknown("key", key, kind.__struct_fields__))
        try:
            return msgspec.convert(table, kind)
        except msgspec.ValidationError as error:
            cause, _, where = str(error).partition(" - at `$")
            inner = [int(key) if key.isdigit() else key for key in re.findall(r"\w+", where)]
            raise self.error([*keys, *inner], f"'{inner[0]}': {cause}" if inner else cause) from None


def read_document(path: Path) -> Document:
    raw = read_bytes(path)
    try:
        text = raw.decode()
        document = Document(path, text.split("\n"), tomli.loads(text))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UserError(f"{shown(path)}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        cause, _, where = str(error).partition(" (at ")
        place = where.rstrip(")") if where.startswith("line") else f"line {len(text.splitlines())}"
        hint = ". The file has no-break spaces, which TOML does not take for spaces" if "\xa0" in text else ""
        raise UserError(f"{shown(path)}, {place}: not valid TOML: {cause}{hint}") from None
    if not document.data:
        raise UserError(f"{shown(path)}, line 1: the file is empty")
    version = document.data.get("schema", TOML_SCHEMA)
    if isinstance(version, int) and version > TOML_SCHEMA:
        raise document.error(["schema"], f"schema {version} is newer than this kbench reads. Upgrade kbench.")
    return document


def _lookup(data: Any, keys: Keys) -> Any:
    try:
        for key in keys:
            data = data[key]
    except (LookupError, TypeError):
        return None
    return data


def _line_of(lines: list[str], keys: Keys) -> int:
    """tomli keeps no positions, so search for the shortest start of the file that defines the key."""

    def defines(count: int) -> bool:
        for end in range(count, min(count + 50, len(lines) + 1)):
            for closing in ("", "\n]"):
                try:
                    return _lookup(tomli.loads("\n".join(lines[:end]) + closing), keys) is not None
                except tomli.TOMLDecodeError:
                    continue
        return True

    return min(bisect.bisect_left(range(len(lines) + 1), True, lo=1, key=defines), len(lines))
