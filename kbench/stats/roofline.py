"""The least time in which a GPU does a case's work, and how near a result comes to it."""

import bisect
from collections.abc import Sequence

from kbench.records.roofline import Roofline, RooflineShare

MEMORY = ("read", "write", "copy")

# A tuned kernel can beat the library's matrix product that sets the roof, but not by this much.
_BEYOND_ARITHMETIC = 1.15
_NEAR_LAUNCH = 1.3


def roofline_share(
    roofline: Roofline, time_us: float, work_bytes: int | None, written_bytes: int, flops: int | None, dtype: str | None
) -> RooflineShare | None:
    floors = [memory_floor(roofline, work_bytes, written_bytes)] if work_bytes else []
    less = False
    if flops and dtype in roofline.tflops:
        arithmetic_us = flops / roofline.tflops[dtype] / 1e6
        less = arithmetic_us > _BEYOND_ARITHMETIC * time_us
        floors += [] if less else [(roofline.launch_us + arithmetic_us, dtype)]
    if not floors and not less:
        return None
    floor_us, name = max(floors, default=(roofline.launch_us, "launch"))
    name = "launch" if floor_us < _NEAR_LAUNCH * roofline.launch_us else name
    return RooflineShare(name, round(floor_us, 3), round(100 * floor_us / time_us, 2), less)


def memory_floor(roofline: Roofline, size: int, written: int) -> tuple[float, str]:
    """A mix of reads and writes lies between a copy, which is half and half, and the pure kind that it leans to."""
    share = min(written / size, 1)
    name, times = ("read", roofline.read_us) if share < 0.5 else ("write", roofline.write_us)
    pure, copy = (_at(roofline.sizes_bytes, each, size) for each in (times, roofline.copy_us))
    lean = abs(2 * share - 1)
    return lean * pure + (1 - lean) * copy, name if lean > 0.5 else "copy"


def _at(sizes: Sequence[int], times: Sequence[float], size: int) -> float:
    """A time is a fixed cost plus a cost for each byte, so it is a straight line between sizes and past the last."""
    if size <= sizes[0]:
        return times[0]
    high = min(bisect.bisect_left(sizes, size), len(sizes) - 1)
    slope = (times[high] - times[high - 1]) / (sizes[high] - sizes[high - 1])
    return times[high] + slope * (size - sizes[high])
