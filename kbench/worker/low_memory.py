"""Check a case that does not fit on the GPU together with kbench's own copies of its data.

Those copies then wait in pinned host memory, and the impl's tensors leave the GPU before the reference runs. So the GPU
holds either the impl's data or the reference's.
"""

import re
from dataclasses import replace
from typing import Any

import torch

from kbench.devices.errors import is_out_of_memory
from kbench.devices.interface import Device
from kbench.errors import UserError
from kbench.numerics import nested
from kbench.numerics.outcome import CheckResult, Fill, Outcome
from kbench.problems.interface import Draw, Problem
from kbench.records.failure import Failure
from kbench.records.schema import Finding
from kbench.system.memory import available_bytes
from kbench.units import size_text

HOST = torch.device("cpu")
# The impl finds torch's cache empty, so its call is slow to queue.
BLOCK_US = 30_000.0

LOW_MEMORY = Finding(
    "low-memory",
    "kbench kept its own copies of the data on the host to make room. The check is the same, but takes longer, and "
    "the peak memory is not known.",
)
NOT_AUDITED = Finding("not-audited", "there was no room to try the op's check on answers that are known to be wrong.")

# Pinned blocks are rounded up to a power of two.
_PINNED_FOOTPRINT = 2
# The inputs, the result, its tolerance and a temporary, in float64.
_HOST_BYTES_PER_ELEMENT = 24
# Of the free memory. Libraries keep workspaces, and a model its weights.
_KEPT_SHARE = 0.25
_ASKED = re.compile(r"Tried to allocate ([\d.]+) ([KMG])iB")


def can_make_room(error: BaseException, device: Device) -> bool:
    return is_out_of_memory(error) and device.has_streams and not device.low_memory


def to_host(value: Any, device: Device) -> Any:
    # torch keeps the pinned blocks that it has freed, and Linux counts them as used.
    if not _host_has(_PINNED_FOOTPRINT * nested.size_bytes(value)):
        getattr(torch._C, "_host_emptyCache", lambda: None)()
        _require_on_host(_PINNED_FOOTPRINT * nested.size_bytes(value))
    copy = nested.copied(value, {device.target: HOST}, non_blocking=True)
    device.synchronize()
    return copy


def draw_on_host(draw: Draw, inputs: int, device: Device) -> Draw:
    """Unless it has tensors that belong on the host, which could then not be told from the others."""
    if any(each.device != device.target for each in nested.tensors(draw.data[:inputs])):
        return draw
    return replace(draw, data=(*to_host(draw.data[:inputs], device), *draw.data[inputs:]), moves={HOST: device.target})


def judge_anywhere(problem: Problem, draw: Draw, outcome: Outcome, fill: Fill | None) -> CheckResult:
    """A foreign reference is not in float64, so on the host it would give another answer than on the GPU."""
    try:
        return problem.answer(draw).judge(outcome, fill)
    except Exception as error:
        if not (is_out_of_memory(error) and draw.moves) or problem.source.foreign:
            raise
        cause = str(error)
    _require_on_host(_HOST_BYTES_PER_ELEMENT * sum(each.numel() for each in nested.tensors(draw.data)))
    try:
        return problem.answer(replace(draw, moves={})).judge(outcome, fill)
    except UserError:  # This reference runs only on a GPU.
        raise MemoryError(cause) from None


def too_large(error: BaseException, free_before: int | None, free_now: int | None, work_bytes: int | None) -> Failure:
    """For lack of memory in kbench's own work."""
    cause = str(error).partition("\n")[0]
    if (asked := _ASKED.search(cause)) and free_before and free_now is not None:
        held = free_before - free_now + int(float(asked[1]) * 1024 ** (1 + "KMG".index(asked[2])))
        cause = f"it takes at least {size_text(max(held, work_bytes or 0))}; {size_text(free_before)} is free"
    return Failure("oom", f"kbench has no room to check this case, whatever the impl: {cause}", too_large=True)


def kept_by_impl(device: Device) -> Failure | None:
    """To be asked once kbench holds nothing. An impl that leaks must not pass for a case that is too large."""
    kept = torch.cuda.memory_allocated()
    if kept <= _KEPT_SHARE * (device.free_bytes() or 0):
        return None
    return Failure("oom", f"keeps {size_text(kept)} between its calls, which leaves no room to check it")


def _host_has(size: int) -> bool:
    free = available_bytes()
    return free is None or size < free


def _require_on_host(size: int) -> None:
    """Linux would kill the worker rather than refuse."""
    if not _host_has(size):
        raise MemoryError(f"it takes {size_text(size)} more on the host; {size_text(available_bytes())} is free")
