"""Results go to stdout; progress and notices go to stderr."""

import contextlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

from kbench.errors import UserError
from kbench.system.atomic import write_atomically
from kbench.text import printable


class Stopped(BaseException):
    """Ctrl-C, or a signal to end."""

    def __init__(self, number: int) -> None:
        self.number = number


def emit(text: str) -> None:
    try:
        print(text.rstrip("\n"), flush=True)
    except BrokenPipeError:
        # `kbench run ... | head` has had enough. The exit code must still be the run's.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def say(text: str) -> None:
    with contextlib.suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)


def cause(error: OSError) -> str:
    return f"{f'{os.fsdecode(error.filename)}: ' if error.filename else ''}{error.strerror or error}"


def check_file(flag: str, path: Path | None) -> None:
    """Find out before the work that its result could not be written."""
    if path is None:
        return
    try:
        if path.is_dir():
            raise UserError(f"{flag} {path}: that is a folder. Name a file.")
        if not _is_stream(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise UserError(f"{flag} {path}: cannot be written: {error.strerror}") from None


def write_file(path: Path, data: bytes, *, quiet: bool = False) -> None:
    try:
        if _is_stream(path):
            path.write_bytes(data)
        else:
            write_atomically(path.resolve(), data)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
    if not quiet:
        say(f"Wrote {path}")


def _is_stream(path: Path) -> bool:
    """A pipe or /dev/null is written to, and must not be replaced."""
    return path.exists() and not path.is_file()


def width() -> int:
    return max(60, shutil.get_terminal_size((80, 24)).columns)


def colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
