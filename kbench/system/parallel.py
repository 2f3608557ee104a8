"""Spread work that holds the GIL over the cores."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

from kbench.system.processes import signal_when_parent_dies

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_MOST_PROCESSES = 16


def forked_map(function: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer]:
    """For a function without side effects. No other thread may hold a lock that it needs."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    if (count := min(cores, len(items), _MOST_PROCESSES)) > 1:
        # `kbench --help` must not wait for these.
        from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
        from multiprocessing import get_context

        # A container may have no semaphores, or too little memory for that many processes.
        with (
            contextlib.suppress(OSError, NotImplementedError, BrokenExecutor),
            ProcessPoolExecutor(count, get_context("fork"), _leave_signals_to, (os.getpid(),)) as pool,
        ):
            return list(pool.map(function, items))
    return list(map(function, items))


def _leave_signals_to(parent: int) -> None:
    # Ctrl-C and `timeout` signal the whole group, and a pool that loses workers while it stops prints a traceback.
    os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal_when_parent_dies(signal.SIGKILL, parent)
