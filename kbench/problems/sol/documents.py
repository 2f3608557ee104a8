"""Read the format's JSON into records, with one message for whatever is wrong with it."""

import json
import re
from typing import Any, TypeVar

import msgspec

from kbench.errors import UserError
from kbench.text import first_line

Record = TypeVar("Record")


def parsed(text: bytes, place: str, *, one_line: bool = False) -> Any:
    """With Python's own parser, which the format's tools use, and which takes NaN and Infinity."""
    try:
        return json.loads(text.decode())
    except json.JSONDecodeError as error:
        line = "" if one_line else f", line {error.lineno}"
        raise UserError(f"{place}{line}: not valid JSON: {error.msg} (column {error.colno})") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{place}: not valid JSON: {first_line(error)}") from None


def as_record(value: Any, kind: type[Record], place: str) -> Record:
    try:
        # The format's tools take 64.0 and "64" for 64 too.
        record = msgspec.convert(value, kind, strict=False)
        # JSON can spell half of a surrogate pair, which no file and no message can hold.
        msgspec.json.encode(record)
    except (msgspec.ValidationError, UnicodeError, OverflowError) as error:
        raise UserError(f"{place}: not a valid {kind.__name__.lower()}: {_with_key(str(error), value, kind)}") from None
    return record


def _with_key(message: str, value: Any, kind: type) -> str:
    """msgspec writes every key of a dict as `...`, so find the entry that gives this message by itself."""
    found = re.search(r"at `\$\.(\w+)\[\.\.\.\][^`]*`$", message)
    if not found:
        return message
    for key, entry in value[found[1]].items():
        try:
            msgspec.convert(value | {found[1]: {key: entry}}, kind, strict=False)
        except (msgspec.ValidationError, UnicodeError, OverflowError) as error:
            if str(error) == message:
                return f"[{key!r}]".join(message.rsplit("[...]", 1))
    return message
