"""The names in a folder. A run asks once for each impl, and one folder may hold thousands of them."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

NATIVE = (".cu", ".cuh", ".c", ".cc", ".cpp", ".h", ".hpp", ".ptx")

# Listing fewer costs too little to be worth keeping.
_MANY_NAMES = 200
# A folder's times move in clock ticks, so a change just after the last one may leave them as they are.
_TICK_NS = 50_000_000
# On some network file systems they move late, or never.
_KEPT_S = 1.0


@dataclass(frozen=True)
class Listing:
    names: frozenset[str]
    # Of the names of native sources.
    native_lengths: frozenset[int]


_kept: dict[tuple[int, int], tuple[tuple[int, int], float, Listing]] = {}


def listing(folder: Path) -> Listing:
    """It is empty for a folder that cannot be read."""
    try:
        status, now_ns = folder.stat(), time.time_ns()
        identity, changed = (status.st_dev, status.st_ino), (status.st_mtime_ns, status.st_ctime_ns)
        if (kept := _kept.get(identity)) and kept[0] == changed and time.monotonic() < kept[1]:
            return kept[2]
        names = os.listdir(folder)  # noqa: PTH208
    except OSError:
        names = []
    found = Listing(frozenset(names), frozenset(len(name) for name in names if name.endswith(NATIVE)))
    if len(names) >= _MANY_NAMES and abs(now_ns - status.st_ctime_ns) > _TICK_NS:
        _kept[identity] = changed, time.monotonic() + _KEPT_S, found
    return found
