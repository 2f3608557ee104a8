"""Read a file that a user has written."""

from pathlib import Path

from kbench.errors import UserError
from kbench.system.paths import shown
from kbench.text import as_utf8

MAX_FILE_BYTES = 16 << 20


def read_bytes(path: Path) -> bytes:
    """The file as UTF-8 with plain newlines, however an editor saved it."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{shown(path)}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"{shown(path)}: {error.strerror}") from None
    return as_utf8(data).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
