"""Where kbench's own files and caches are, and paths as users type and read them."""

import os
import sys
from pathlib import Path

from kbench.text import encodable

PACKAGE = Path(__file__).resolve().parent.parent
# A wheel holds impls/ and suites/ inside the package; a checkout holds them beside it.
BUILTIN_ROOT = PACKAGE if (PACKAGE / "suites").is_dir() else PACKAGE.parent


def is_builtin(path: Path) -> bool:
    return path.is_relative_to(BUILTIN_ROOT / "impls") or path.is_relative_to(BUILTIN_ROOT / "suites")


def is_installed(path: Path, project: Path) -> bool:
    """Whether the file belongs to Python or to its environment, which may lie within the project or around it."""
    prefixes = [prefix for prefix in (sys.prefix, sys.base_prefix) if not project.is_relative_to(prefix)]
    return "-packages/" in f"{path}/" or any(map(path.is_relative_to, prefixes))


def typed_path(written: str) -> Path:
    # Path.expanduser raises for a user that does not exist.
    return Path(os.path.expanduser(written))  # noqa: PTH111


def in_real_folder(path: Path) -> Path:
    """Absolute, with the links in its folders resolved. A file that is a link keeps its own name and neighbours."""
    return path.parent.resolve() / path.name


def shown(path: Path) -> str:
    """The path as the user would type it from here."""
    path = path.absolute()
    return encodable(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))


def is_harness_file(file: str) -> bool:
    """Frames in these files are left out of the tracebacks that an impl's author is shown."""
    return file.startswith("<frozen ") or (Path(file).is_relative_to(PACKAGE) and not is_builtin(Path(file)))


def cache_folder(name: str) -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("KBENCH_CACHE_DIR") or shared / "kbench").absolute() / name


def is_file(path: Path) -> bool:
    """Like Path.is_file, which raises for a name that is too long or a folder that may not be read."""
    try:
        return path.is_file()
    except OSError:
        return False


def is_folder(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError:
        return False
