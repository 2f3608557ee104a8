"""Where ops, suites and impls are kept, and how their files are read."""

import os
from pathlib import Path

from kbench.errors import UserError
from kbench.text import as_utf8, encodable

MAX_FILE_BYTES = 16 << 20

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel holds impls/ and suites/ inside the package; a checkout holds them beside it.
BUILTIN_ROOT = _PACKAGE if (_PACKAGE / "suites").is_dir() else _PACKAGE.parent


def named_files(pattern: str, *, by_folder: bool = False) -> dict[str, Path]:
    """Built-in files and the current folder's, by name. The user's file hides a built-in one of its name."""
    found = {}
    for root in (BUILTIN_ROOT, Path.cwd()):
        for path in sorted(root.glob(pattern)):
            name = path.parent.name if by_folder else path.stem
            if not name.startswith(("_", ".")) and path.is_file():
                found[encodable(name)] = path
    return dict(sorted(found.items()))


def is_builtin(path: Path) -> bool:
    return path.is_relative_to(BUILTIN_ROOT / "impls") or path.is_relative_to(BUILTIN_ROOT / "suites")


def typed_path(written: str) -> Path:
    # Path.expanduser raises for a user that does not exist.
    return Path(os.path.expanduser(written))  # noqa: PTH111


def shown(path: Path) -> str:
    """The path as the user would type it from here."""
    path = path.absolute()
    return encodable(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))


def read_bytes(path: Path) -> bytes:
    """The file as UTF-8 with plain newlines, however an editor saved it."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{shown(path)}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"{shown(path)}: {error.strerror}") from None
    return as_utf8(data).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
