"""Time a callable in the caller's own process."""

from collections.abc import Callable
from typing import Literal

from kbench.api import arguments
from kbench.records.schema import Result
from kbench.timing.methods import CACHES
from kbench.workflows.callables.measure import measure_callable


def measure(fn: Callable[[], object], *, cache: Literal["cold", "warm"] = "cold") -> Result:
    """Time `fn()` on torch's current device and stream, or on the host's clock where there is no GPU.

    The median is the result's `time_us`. What `fn` computes is not checked, and what it raises reaches the caller.
    """
    if not callable(fn):
        raise arguments.refusal("fn", fn, "a callable without arguments, such as `lambda: x.sum()`")
    return measure_callable(fn, arguments.choice("cache", cache, *CACHES), arguments.notice)
