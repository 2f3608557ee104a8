"""Replace a file so that a reader, or a kill at any moment, finds it whole."""

import contextlib
import os
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    staged = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        staged.unlink(missing_ok=True)
        if not _stage_unnamed(staged, data):
            with staged.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        staged.replace(path)
    finally:
        with contextlib.suppress(OSError):
            staged.unlink(missing_ok=True)


def replace_end_atomically(path: Path, old: bytes, new: bytes) -> None:
    write_atomically(path, path.read_bytes().removesuffix(old) + new)


def replace_end_in_place(path: Path, old: bytes, new: bytes) -> None:
    """The cost does not grow with the file, but a reader or a kill can meet the write half-way."""
    with path.open("r+b", buffering=0) as file:
        start, written = file.seek(-len(old), os.SEEK_END), 0
        try:
            while written < len(new):
                written += file.write(new[written:])
            os.fsync(file.fileno())
        except OSError:
            file.truncate(start + len(old))
            os.pwrite(file.fileno(), old, start)
            raise


def _stage_unnamed(staged: Path, data: bytes) -> bool:
    """Write first and name afterwards, so that SIGKILL cannot leave half a temporary file either."""
    try:
        descriptor = os.open(staged.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    except (AttributeError, OSError):
        return False
    with os.fdopen(descriptor, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(descriptor)
        try:
            # Naming a directory descriptor makes Python call linkat, the only call that follows /proc's link.
            os.link(f"/proc/self/fd/{descriptor}", staged.absolute(), src_dir_fd=descriptor, follow_symlinks=True)
        except OSError:
            return False
    return True
