"""Where ops, suites and impls are found, and how their files are read."""

import ast
import warnings
from pathlib import Path

from kbench.errors import UserError
from kbench.system.paths import BUILTIN_ROOT, shown
from kbench.text import as_utf8, encodable

MAX_FILE_BYTES = 16 << 20


def named_files(pattern: str, *, by_folder: bool = False) -> dict[str, Path]:
    """Built-in files and the current folder's, by name. The user's file hides a built-in one of its name."""
    found = {}
    for root in (BUILTIN_ROOT, Path.cwd()):
        for path in sorted(root.glob(pattern)):
            name = path.parent.name if by_folder else path.stem
            if not name.startswith(("_", ".")) and path.is_file():
                found[encodable(name)] = path
    return dict(sorted(found.items()))


def read_bytes(path: Path) -> bytes:
    """The file as UTF-8 with plain newlines, however an editor saved it."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{shown(path)}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"{shown(path)}: {error.strerror}") from None
    return as_utf8(data).replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def parse_python(source: bytes) -> ast.Module:
    """Without warnings, which the worker that imports the file gives."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source)
