"""A GPU's roofline: measured once, and then kept on disk."""

import contextlib
import hashlib
from collections.abc import Sequence
from pathlib import Path

import msgspec

from kbench.devices.nvidia import nvml
from kbench.engine.process import Launcher, end_together
from kbench.errors import UserError
from kbench.records.failure import Rejected
from kbench.records.roofline import Roofline
from kbench.records.schema import Environment, Method, Settings
from kbench.stats.samples import middle_mean
from kbench.system.atomic import write_atomically
from kbench.system.paths import cache_folder
from kbench.text import Notice, first_line
from kbench.worker.protocol import MeasureRoofline, RooflineMeasured

# The shortest times differ by 2% from one process to the next.
_PROCESSES = 10
_AT_ONCE = 5
# Raised when more is measured, so that a cached roofline that lacks it is not used.
_EDITION = 2


def gpu_roofline(
    launcher: Launcher, environment: Environment, method: Method, notice: Notice, *, again: bool = False
) -> Roofline | None:
    """The caller holds the GPU's lock. A failure costs the run one column, and nothing else."""
    if environment.uuid is None:
        return None
    if not again and (kept := cached_roofline(environment, method)):
        return kept
    # That of a shared GPU is kept apart, and serves only until it is found free.
    if shared := bool(nvml.read_state(environment.uuid).gpu_processes):
        notice("Another process has the GPU open, so its roofline may be too low. See `kbench doctor --measure`.")
        if not again and (kept := cached_roofline(environment, method, shared=True)):
            return kept
    notice("Measuring this GPU's roofline. That takes about ten seconds, and is done once.")
    try:
        roofline = _merged(_measure(launcher, environment, method, _AT_ONCE if shared else _PROCESSES))
    except (Rejected, UserError) as error:
        notice(f"The GPU's roofline could not be measured: {first_line(error)}")
        return None
    with contextlib.suppress(OSError):
        path = _path(environment, method, shared)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, msgspec.json.encode(roofline))
    return roofline


def cached_roofline(environment: Environment, method: Method, *, shared: bool = False) -> Roofline | None:
    try:
        return msgspec.json.decode(_path(environment, method, shared).read_bytes(), type=Roofline)
    except (OSError, msgspec.DecodeError, UnicodeError):
        return None


def _path(environment: Environment, method: Method, shared: bool) -> Path:
    # torch brings the library whose matrix product is timed.
    key = (
        environment.uuid,
        environment.driver,
        environment.torch,
        environment.kbench,
        method.name,
        method.cache,
        _EDITION,
    )
    return cache_folder("limits") / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}{'-shared' * shared}.json"


def _measure(launcher: Launcher, environment: Environment, method: Method, processes: int) -> list[Roofline]:
    found: list[Roofline] = []
    for size in [1] * processes if nvml.allows_one_process(environment.uuid) else [_AT_ONCE] * (processes // _AT_ONCE):
        workers = [launcher(None, Settings().timeout_s) for _ in range(size)]
        try:
            # They start together, and then measure one at a time.
            for worker in workers:
                worker.post(MeasureRoofline(environment, method, "nothing"))
            for worker in workers:
                worker.wait()
            for worker in workers:
                request = MeasureRoofline(environment, method, "memory" if found else "all")
                found.append(worker.ask(request, RooflineMeasured).roofline)
        finally:
            end_together(workers)
    return found


def _merged(parts: Sequence[Roofline]) -> Roofline:
    curves = {
        name: [round(middle_mean(times), 3) for times in zip(*(getattr(part, name) for part in parts), strict=True)]
        for name in ("read_us", "write_us", "copy_us")
    }
    launch_us = round(middle_mean([part.launch_us for part in parts]), 3)
    return msgspec.structs.replace(parts[0], launch_us=launch_us, **curves)
