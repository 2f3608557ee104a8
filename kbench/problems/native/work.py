"""The bytes and FLOPs that an op's work() declares, from a case's parameters or from its inputs."""

import functools
import inspect
import statistics
from collections.abc import Callable
from typing import Any

from torch import Tensor

from kbench.problems.errors import problem_code, problem_error
from kbench.problems.interface import Work
from kbench.problems.op import OpSource
from kbench.records.schema import FORWARD

# Where the work differs from call to call, as with random lengths, the median of this many goes with the median time.
_DRAWS = 15


def declared_work(
    source: OpSource, work: Any, arguments: dict[str, Any], mode: str, inputs: Callable[[int], dict[str, Any]]
) -> Work:
    with problem_code(source):
        parameters = inspect.signature(work).parameters
    given = {name: value for name, value in arguments.items() if takes(work, name)}
    # An op may have a parameter of that name.
    if "mode" in parameters and "mode" not in arguments:
        given["mode"] = mode
    elif mode != FORWARD:
        return Work()
    required = {name for name, each in parameters.items() if each.default is each.empty}
    wanted = [name for name in source.inputs if name in required and name not in given]

    def counted(number: int) -> tuple[int, int]:
        drawn = inputs(number) if wanted else {}
        with problem_code(source):
            counts = work(**given, **{name: drawn[name] for name in wanted})
        return _counts(source, counts)

    found = [counted(number) for number in range(2 if wanted else 1)]
    varies = len(set(found)) > 1
    found += [counted(number) for number in range(2, _DRAWS if varies else 0)]
    size, flops = (statistics.median_low(each) or None for each in zip(*found, strict=True))
    return Work(size, flops, varies)


@functools.cache
def takes(function: Any, name: str) -> bool:
    return any(
        each.name == name or each.kind == each.VAR_KEYWORD for each in inspect.signature(function).parameters.values()
    )


def _counts(source: OpSource, counts: Any) -> tuple[int, int]:
    def is_count(count: object) -> bool:
        return isinstance(count, int | float) or (isinstance(count, Tensor) and count.numel() == 1)

    if not (isinstance(counts, dict) and all(map(is_count, counts.values())) and set(counts) <= {"bytes", "flops"}):
        raise problem_error(source, 'work must return {"bytes": ..., "flops": ...}, or one of the two')
    return int(counts.get("bytes", 0)), int(counts.get("flops", 0))
