"""A card's limits: measured once, and then kept on disk."""

import contextlib
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from kbench.devices.nvidia import nvml
from kbench.engine.process import Launcher, Worker, end_together
from kbench.errors import UserError
from kbench.records.roofline import Limits
from kbench.records.schema import Environment, Method, Settings
from kbench.stats.samples import middle_mean
from kbench.system.atomic import write_atomically
from kbench.system.paths import cache_folder
from kbench.worker.protocol import Done, Gauged, MeasureLimits, Rejected

# The shortest times differ by 2% from one process to the next.
_PROCESSES = 10
_AT_ONCE = 5


def card_limits(
    launcher: Launcher, environment: Environment, method: Method, notice: Callable[[str], None], *, again: bool = False
) -> Limits | None:
    """The caller holds the card's lock. A failure costs the run one column, and nothing else."""
    if environment.uuid is None:
        return None
    method = Method(method.name, method.cache)
    if not again and (kept := cached_limits(environment, method)):
        return kept
    # Those from a shared card are kept apart, and serve only until it is found free.
    if shared := bool(nvml.read_state(environment.uuid).gpu_processes):
        notice("Another process has the GPU open, so its limits may be too low. See `kbench doctor --measure`.")
        if not again and (kept := cached_limits(environment, method, shared=True)):
            return kept
    notice("Measuring this card's limits. That takes about ten seconds, and is done once.")
    try:
        limits = _merged(_measure(launcher, environment.uuid, method, _AT_ONCE if shared else _PROCESSES))
    except (Rejected, UserError) as error:
        notice(f"The card's limits could not be measured: {str(error).partition(chr(10))[0]}")
        return None
    with contextlib.suppress(OSError):
        path = _path(environment, method, shared)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, msgspec.json.encode(limits))
    return limits


def cached_limits(environment: Environment, method: Method, *, shared: bool = False) -> Limits | None:
    try:
        return msgspec.json.decode(_path(environment, method, shared).read_bytes(), type=Limits)
    except (OSError, msgspec.DecodeError, UnicodeError):
        return None


def _path(environment: Environment, method: Method, shared: bool) -> Path:
    # torch brings the library whose matrix product is timed.
    key = (environment.uuid, environment.driver, environment.torch, environment.kbench, method.name, method.cache)
    return cache_folder("limits") / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}{'-shared' * shared}.json"


def _measure(launcher: Launcher, uuid: str, method: Method, processes: int) -> list[Limits]:
    found: list[Limits] = []
    for size in [1] * processes if nvml.allows_one_process(uuid) else [_AT_ONCE] * (processes // _AT_ONCE):
        workers = [Worker(launcher, None, Settings().timeout_s) for _ in range(size)]
        try:
            # They start together, and then measure one at a time.
            for worker in workers:
                worker.post(MeasureLimits(uuid, method, "nothing"))
            for worker in workers:
                assert isinstance(worker.settle(), Done)
            for worker in workers:
                found.append(worker.ask(MeasureLimits(uuid, method, "memory" if found else "all"), Gauged).limits)
        finally:
            end_together(workers)
    return found


def _merged(parts: Sequence[Limits]) -> Limits:
    curves = {
        name: [round(middle_mean(times), 3) for times in zip(*(getattr(part, name) for part in parts), strict=True)]
        for name in ("read_us", "write_us", "copy_us")
    }
    launch_us = round(middle_mean([part.launch_us for part in parts]), 3)
    return msgspec.structs.replace(parts[0], launch_us=launch_us, **curves)
