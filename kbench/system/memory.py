"""Host memory: how much is free, and keeping a worker within it."""

import contextlib
import re
import resource
from pathlib import Path


def available_bytes() -> int | None:
    free = _field("/proc/meminfo", "MemAvailable")
    with contextlib.suppress(OSError, ValueError):
        group = Path("/sys/fs/cgroup")
        # The page cache counts as used in a container's total, but gives way on demand.
        used = int(re.findall(r"^anon (\d+)", (group / "memory.stat").read_text(), re.MULTILINE).pop())
        allowed = int((group / "memory.max").read_text()) - used
        return allowed if free is None else min(free, allowed)
    return free


def volunteer_for_oom_killer() -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def cap_growth() -> None:
    """Make a runaway allocation fail in this process before the machine starts to swap."""
    free, used = available_bytes(), _field("/proc/self/status", "VmData")
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if free is not None and used is not None and soft == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (used + free * 3 // 4, hard))


def _field(path: str, name: str) -> int | None:
    try:
        match = re.search(rf"^{name}:\s+(\d+) kB", Path(path).read_text(), re.MULTILINE)
    except OSError:
        return None
    return int(match[1]) * 1024 if match else None
