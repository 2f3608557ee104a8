"""Files that the user asks a command to write."""

import contextlib
import os
import stat
import tempfile
from pathlib import Path

from kbench.errors import UserError
from kbench.system.atomic import write_atomically
from kbench.text import Notice


def make_folder(folder: Path) -> None:
    """Within a folder that a group shares, the group may write to the new one too, whatever the umask."""
    if folder.is_dir():
        return
    if not folder.parent.exists():
        make_folder(folder.parent)
    folder.mkdir(exist_ok=True)
    with contextlib.suppress(OSError):
        # Not in a sticky folder such as /tmp, which everyone may write to and nobody shares.
        if (around := folder.parent.stat().st_mode) & stat.S_IWGRP and not around & stat.S_ISVTX:
            folder.chmod(folder.stat().st_mode | stat.S_IWGRP)


def check_file(flag: str, path: Path | None) -> None:
    """Find out before the work that its result could not be written."""
    if path is None:
        return
    try:
        if path.is_dir():
            raise UserError(f"{flag} {path}: that is a folder. Name a file.")
        if not _is_stream(path):
            make_folder(path.parent)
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


def supersede(path: Path, data: bytes) -> None:
    """Whatever fails, the old contents must not stay. Emptying a file needs no room, and no right to its folder."""
    with contextlib.suppress(OSError):
        if not path.is_file():
            return
        try:
            write_atomically(path.resolve(), data)
        except OSError:
            try:
                os.truncate(path, 0)
            except OSError:
                path.unlink()


def _is_stream(path: Path) -> bool:
    """A pipe or /dev/null is written to, and must not be replaced."""
    return path.exists() and not path.is_file()
