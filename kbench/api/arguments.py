"""Check what a caller passes. A notebook has no type checker, and no parser stands before these functions."""

import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from kbench.errors import UserError
from kbench.records.labels import default_out
from kbench.system.paths import typed_path
from kbench.text import printable

Name = str | os.PathLike[str]
CaseSpec = str | int | Mapping[str, int | float | str]

Item = TypeVar("Item")


class _Default(str):
    """Told by its type from the same text that a caller passes, which is relative to the current folder."""


RESULTS: Name = _Default("results")


def notice(text: str) -> None:
    logging.getLogger("kbench").warning(printable(text))


def refusal(parameter: str, given: object, wanted: str) -> UserError:
    shown = repr(given) if isinstance(given, str | int | float | None) else f"a {type(given).__name__}"
    return UserError(f"{parameter} must be {wanted}, not {shown}")


def text(parameter: str, given: object, wanted: str = "a name or a path") -> str:
    if not isinstance(given, str | os.PathLike) or "\0" in os.fsdecode(given):
        raise refusal(parameter, given, wanted)
    return os.fsdecode(given)


def folder(out: object) -> Path:
    return default_out() if isinstance(out, _Default) else typed_path(text("out", out, "a folder"))


def choice(parameter: str, given: Item, *allowed: Item) -> Item:
    if given not in allowed:
        raise refusal(parameter, given, " or ".join(map(repr, allowed)))
    return given


def whole(parameter: str, given: object, least: int, most: int) -> int:
    if isinstance(given, bool) or not isinstance(given, int) or not least <= given <= most:
        raise refusal(parameter, given, f"a whole number from {least} to {most}")
    return given


def amount(parameter: str, given: object, *, zero: bool) -> float:
    if isinstance(given, bool) or not isinstance(given, int | float) or not 0 <= given < 1e300 or not (given or zero):
        raise refusal(parameter, given, "a number, 0 or more" if zero else "a number above 0")
    return float(given)


def several(given: object) -> list[object]:
    """One item stands for a list of it. A string or a case would otherwise be taken apart."""
    if isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping):
        return list(given)
    return [] if given is None else [given]


def case_spec(given: object) -> str:
    """The case as `--case` takes it."""
    if isinstance(given, Mapping):
        return ",".join(f"{name}={value}" for name, value in given.items())
    if isinstance(given, int):
        return "last" if given == -1 else str(given)
    return text("a case", given, 'a dict, an index, or text such as "size=4096"')
