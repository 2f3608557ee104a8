"""Where builds are kept between runs."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("KBENCH_CACHE_DIR") or shared / "kbench").absolute() / name
