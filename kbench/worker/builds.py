"""Keep the builds and the tuning of one impl apart from another's, and usable after a kill."""

import contextlib
import fcntl
import hashlib
import importlib
import os
import sys
from pathlib import Path
from typing import Any

import torch

from kbench.system.paths import cache_folder


class _Baton:
    """Stands in for torch's lock on an extension's build folder, a file that a killed build leaves behind for good.

    The kernel drops a flock when its holder dies. Each process then runs ninja, which does nothing if the build is
    complete.
    """

    def __init__(self, path: str, *_: Any, **__: Any) -> None:
        self.path = Path(path)

    def try_acquire(self) -> bool:
        self.descriptor = os.open(self.path.parent, os.O_RDONLY)
        fcntl.flock(self.descriptor, fcntl.LOCK_EX)
        self.path.unlink(missing_ok=True)
        return True

    def release(self) -> None:
        os.close(self.descriptor)


def replace_build_lock() -> None:
    # From 2.14 on torch uses a sound lock of its own, and may drop this module.
    with contextlib.suppress(ImportError):
        vars(importlib.import_module("torch.utils.file_baton"))["FileBaton"] = _Baton


def isolate_builds(impl: Path) -> None:
    # Submissions reuse extension names, and torch would build them all in one folder.
    key = hashlib.sha256(os.fsencode(f"{impl} {torch.__version__} {sys.version}")).hexdigest()[:16]
    root = Path(os.environ.get("TORCH_EXTENSIONS_DIR") or cache_folder("extensions"))
    os.environ["TORCH_EXTENSIONS_DIR"] = str(root / key)
    # Otherwise each worker tunes again, and may choose another configuration than the one that was checked.
    os.environ.setdefault("TRITON_CACHE_AUTOTUNING", "1")
    # cron and `venv/bin/kbench` leave the environment's own programs, ninja among them, off the PATH.
    os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])
