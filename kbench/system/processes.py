"""Process control, so that nothing kbench starts outlives it. That works on Linux only."""

import contextlib
import ctypes
import os
import sys
from pathlib import Path

from kbench.system.paths import PACKAGE

_SET_PDEATHSIG = 1
_SET_CHILD_SUBREAPER = 36


def signal_when_parent_dies(number: int, parent: int) -> None:
    _prctl(_SET_PDEATHSIG, number)
    if os.getppid() != parent:
        os.kill(os.getpid(), number)


def adopt_orphans() -> None:
    """Become the parent of every descendant whose own parent exits, even one that left its session."""
    _prctl(_SET_CHILD_SUBREAPER, 1)


def children() -> list[int]:
    pids = (int(folder.name) for folder in Path("/proc").glob("[0-9]*"))
    return [pid for pid in pids if _state_and_parent(pid)[1] == os.getpid()]


def is_running(pid: int) -> bool:
    return _state_and_parent(pid)[0] not in ("Z", "X")


def is_halted(pid: int) -> bool:
    """Stopped by a signal, or ended."""
    return _state_and_parent(pid)[0] in ("T", "Z", "X")


def _state_and_parent(pid: int) -> tuple[str, int]:
    with contextlib.suppress(OSError, ValueError):
        state, parent, *_ = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return state.decode(), int(parent)
    return "X", 0


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def python_running(module: str) -> list[str]:
    """A command that runs this very copy of kbench, with nothing from the current folder on its path."""
    root = str(PACKAGE.parent)
    path = f"import sys; sys.path[:] = [{root!a}, *filter(None, sys.path)]; import kbench; del sys.path[0]"
    return [sys.executable, "-c", f"{path}; import {module} as m; m.main()"]
