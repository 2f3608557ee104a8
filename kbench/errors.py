"""The ways in which a command ends early. Each has its exit code, and none shows a traceback."""

import difflib
import os
from collections.abc import Iterable


class UserError(Exception):
    """Bad usage, a bad input file or an unusable environment."""


class NoAnswer(Exception):
    """The input is valid, but holds nothing to answer the question with."""


class Stopped(BaseException):
    """Ctrl-C, or a signal to end."""

    def __init__(self, number: int) -> None:
        self.number = number


def os_error_text(error: OSError) -> str:
    return f"{f'{os.fsdecode(error.filename)}: ' if error.filename else ''}{error.strerror or error}"


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    names = sorted(set(known))
    nearest = difflib.get_close_matches(name.lower(), names, n=3, cutoff=0.6)
    nearest += [other for other in names if name and name.lower() in other.lower() and other not in nearest]
    if nearest:
        return UserError(f"unknown {kind} '{name}'. Did you mean {' or '.join(nearest[:3])}?")
    listing = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return UserError(f"unknown {kind} '{name}'." + (f" Choose from: {listing}." if names else ""))
