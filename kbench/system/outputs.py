"""Files that the user asks a command to write."""

import tempfile
from pathlib import Path

from kbench.errors import UserError
from kbench.system.atomic import write_atomically
from kbench.text import Notice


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


def write_file(path: Path, data: bytes, notice: Notice) -> None:
    try:
        if _is_stream(path):
            path.write_bytes(data)
        else:
            write_atomically(path.resolve(), data)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
    notice(f"Wrote {path}")


def _is_stream(path: Path) -> bool:
    """A pipe or /dev/null is written to, and must not be replaced."""
    return path.exists() and not path.is_file()
