"""Write sources into a folder of the cache. Compilers need files, and so does Triton."""

import contextlib
import fcntl
import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from kbench.errors import UserError, os_error_text
from kbench.records.failure import Rejected
from kbench.system.atomic import write_atomically
from kbench.system.paths import cache_folder, is_file


def unpacked(texts: Mapping[PurePosixPath, bytes]) -> Path:
    """The folder is named for its contents, so no process changes what another one is reading."""
    key = hashlib.sha256(repr(sorted(texts.items())).encode()).hexdigest()[:20]
    folder = cache_folder("solutions").resolve() / key / "src"
    try:
        with locked(folder):
            for name, text in texts.items():
                _write(folder / name, text, folder)
    except OSError as error:
        raise UserError(f"cannot unpack the sources: {os_error_text(error)}. Set KBENCH_CACHE_DIR.") from None
    return folder


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The kernel drops the lock when its holder dies."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _write(path: Path, text: bytes, folder: Path) -> None:
    # An earlier run of the solution may have left links here.
    if path.parent.resolve() != path.parent:
        raise Rejected("error", f"a link leads out of the solution's build folder. Remove {folder.parent}")
    # A file that is written again would be built again.
    if path.is_symlink() or not is_file(path) or path.read_bytes() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text)
