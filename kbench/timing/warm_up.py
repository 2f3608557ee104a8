"""Untimed calls before the samples, and a finding for samples that show that there were too few."""

import math
import statistics
import time
from collections.abc import Callable, Sequence

from kbench.devices.interface import Timing
from kbench.records.schema import Finding, Process
from kbench.stats.samples import fall_z_score
from kbench.units import time_text

STILL_FALLING = "still-falling"

MAX_CALLS = 80
BUDGET_S = 0.2
# A budget that has room for fewer adds little to the calls that the check and the samples make anyway.
_MIN_CALLS = 20

# How far a process's last samples must lie under its median. The host's clock wanders more than a GPU's.
_FALL = 0.02
_FALL_ON_HOST = 0.05
_FALL_US = 0.5
# Samples in a random order reach this about twice in a thousand times.
_Z_SCORE = 2.8


def warm_up(calls: Callable[[int], object], last: Timing, earlier: int = 0, slowdown: float = 1) -> int:
    """`calls` makes that many calls and waits. `last` is the latest call's timing, which tells whether to begin.

    Gives the number of calls. Those that an earlier warm-up made count towards the most. `slowdown` allows for other
    processes on the device.
    """
    budget_s = BUDGET_S * slowdown
    slow_s, began = budget_s / _MIN_CALLS, time.perf_counter()
    if max(last.host_us, last.elapsed_us()) > 1e6 * BUDGET_S / _MIN_CALLS:
        return 0
    made, count = 0, min(1, MAX_CALLS - earlier)
    while count:
        calls(count)
        made, elapsed_s = made + count, time.perf_counter() - began
        # Making the inputs can be what is slow. The allowance of two calls is for one that is slow by chance.
        if elapsed_s > min(budget_s, slow_s * (made + 2)):
            break
        # In batches, since switching to the impl's state and back takes longer than most calls.
        affordable = math.floor(made * (budget_s / elapsed_s - 1)) + 1 if elapsed_s else MAX_CALLS
        count = min(made, MAX_CALLS - earlier - made, affordable)
    return made


def falling_findings(processes: Sequence[Process]) -> list[Finding]:
    """Each process starts cold, so a true fall shows in most of them, and a busy moment of the machine in one."""
    falling = [process.samples_us for process in processes if _falls(process)]
    if 2 * len(falling) <= len(processes):
        return []
    if fall_z_score([_ends(process.samples_us) for process in processes]) < _Z_SCORE:
        return []
    first, last = (statistics.median(map(statistics.median, end)) for end in zip(*map(_ends, falling), strict=True))
    message = (
        f"its time was still falling when sampling stopped, from {time_text(first)} in the first samples to "
        f"{time_text(last)} in the last, so the figure is above its steady time. Look for tuning or a cache that "
        "fills over many calls, and finish that in the first call."
    )
    return [Finding(STILL_FALLING, message)]


def _falls(process: Process) -> bool:
    median, last = statistics.median(process.samples_us), statistics.median(_ends(process.samples_us)[1])
    return median - last > max(_FALL_US, median * (_FALL if process.pace_us is None else _FALL_ON_HOST))


def _ends(samples: Sequence[float]) -> tuple[Sequence[float], Sequence[float]]:
    """The first half and the last third."""
    return samples[: math.ceil(len(samples) / 2)], samples[-math.ceil(len(samples) / 3) :]
