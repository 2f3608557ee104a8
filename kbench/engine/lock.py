"""Keep two runs from using one GPU together."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from kbench.errors import UserError
from kbench.text import Notice


@contextlib.contextmanager
def gpu_lock(uuid: str | None, *, timing: bool, notice: Notice) -> Iterator[None]:
    """Runs that only check may share a GPU. The kernel drops the lock when this process ends, however it ends."""
    if uuid is None:
        yield
        return
    path = _path(uuid)
    try:
        # Opening another user's file in /tmp with O_CREAT is refused, even though the file exists.
        descriptor = os.open(path, os.O_RDONLY | (0 if path.exists() else os.O_CREAT))
    except OSError as error:
        raise UserError(f"cannot open the GPU's lock {path}: {error.strerror}. Set KBENCH_LOCK_DIR.") from None
    try:
        with contextlib.suppress(OSError):
            os.fchmod(descriptor, 0o644)
        mode = fcntl.LOCK_EX if timing else fcntl.LOCK_SH
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            notice("Waiting for another kbench run to finish with this GPU.")
            fcntl.flock(descriptor, mode)
        yield
    finally:
        # A child that the caller forked meanwhile shares the lock, and closing alone would leave it held.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def is_timing(uuid: str | None) -> bool:
    """Whether another run holds this GPU for timing."""
    if uuid is None:
        return False
    try:
        with _path(uuid).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _path(uuid: str) -> Path:
    # Not TMPDIR, which differs between users and between jobs on one host.
    return Path(os.environ.get("KBENCH_LOCK_DIR", "/tmp")) / f"kbench-{uuid}"
