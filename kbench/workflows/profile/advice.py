"""What a profile's figures support, each with something to try."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from kbench.records.profile import Counters, Trace, TracedLaunch, time_by_name
from kbench.records.roofline import Roofline
from kbench.records.schema import Finding, Result
from kbench.stats.roofline import MEMORY, memory_floor
from kbench.text import counted, listed
from kbench.units import size_text, time_text

# Shares of the call's time, or of the roofline, from which a thing is worth saying.
_NOTABLE = 0.05
_MAJOR = 0.25
_LAUNCHES = 0.35
_AT_ROOF = 0.7
_FEW_BLOCKS = 0.75
_HOST_TIMES = 2

_COPYING = re.compile(r"aten::(contiguous|clone|copy_|to|_to_copy|reshape)")
_STALL_REMEDIES = {
    "long_scoreboard": "global loads. Keep more in flight: wider loads, unrolling or more warps",
    "short_scoreboard": "shared memory or special functions. Look for bank conflicts",
    "mio_throttle": "the queue to shared memory. Use fewer and wider accesses",
    "lg_throttle": "the queue to global memory. Use fewer and wider accesses",
    "barrier": "barriers. Even out the work between them, or use smaller blocks",
    "math_pipe_throttle": "one busy arithmetic unit. Move work to another, such as the tensor cores",
    "wait": "the results of earlier arithmetic. Give each thread independent chains of it",
    "no_instruction": "instructions. Unroll less",
}


def advice(result: Result, roofline: Roofline | None) -> list[Finding]:
    profile, time_us = result.profile, result.time_us
    if not profile or not profile.trace or not profile.trace.steps or not time_us:
        return []
    trace = profile.trace
    found = [*_syncs(trace), *_copies(trace, time_us), *_spills(trace, time_us)]
    if roofline is None:
        return found
    share = result.limit.share_pct / 100 if result.limit else 0
    found += _few_blocks(trace, roofline, time_us) if share < _AT_ROOF else []
    # After a wait, the gaps are the host's and not the launches'.
    causes = [] if trace.syncs else list(_launches(trace, roofline, time_us))
    causes += _at_roof(result) if share >= _AT_ROOF else []
    causes = causes or [*_by_counters(profile.counters or [])] or [*_temporaries(result, trace, roofline, time_us)]
    found += causes or ([] if found else _headroom(result, trace, time_us))
    if profile.host_us and not trace.syncs and profile.host_us > _HOST_TIMES * time_us:
        message = (
            f"takes {time_text(profile.host_us)} to launch and {time_text(time_us)} to run, so in a loop the GPU "
            "would wait for Python. Replay it in a CUDA graph."
        )
        found.append(Finding("host-bound", message))
    return found


def _syncs(trace: Trace) -> Iterator[Finding]:
    if trace.syncs:
        where = [name if count == 1 else f"{name} ({count} times)" for name, count in Counter(trace.syncs).items()]
        yield Finding(
            "host-sync",
            f"waits for the GPU inside the call: {listed(where)}. The GPU then idles until the host has queued the "
            "next launch, which takes longer while it is traced. Keep the value on the device, or work it out from the "
            "shapes.",
        )


def _copies(trace: Trace, time_us: float) -> Iterator[Finding]:
    def copies(step: TracedLaunch) -> bool:
        return step.kind == "memcpy" or "direct_copy" in step.name or bool(_COPYING.fullmatch(step.name))

    steps = list(filter(copies, trace.steps))
    total_us = sum(step.time_us for step in steps)
    over_the_bus = any(re.search("HtoD|DtoH", step.name) for step in steps) and not trace.syncs
    if total_us >= _NOTABLE * (trace.busy_us if trace.steps[0].kind == "operator" else time_us) or over_the_bus:
        sources = list(dict.fromkeys(step.operator or step.name for step in steps))
        yield Finding(
            "hidden-copy",
            f"spends {time_text(total_us)} on copying, in {listed(sources)}. Read the data where it lies, in its own "
            "layout and type, and write results straight into the output.",
        )


def _spills(trace: Trace, time_us: float) -> Iterator[Finding]:
    times = time_by_name(trace.steps)
    steps = [step for step in trace.steps if step.local_bytes and times[step.name] >= _NOTABLE * time_us]
    if step := max(steps, key=lambda step: times[step.name], default=None):
        yield Finding(
            "register-spills",
            f"{step.name} has {size_text(step.local_bytes)} of local memory for each thread, beside "
            f"{step.registers} registers. That is spills, or an array indexed at run time. Try smaller tiles, more "
            "warps to a tile, or looser launch bounds.",
        )


def _few_blocks(trace: Trace, roofline: Roofline, time_us: float) -> Iterator[Finding]:
    small = [
        step for step in trace.steps if step.grid and math.prod(step.grid) < _FEW_BLOCKS * roofline.multiprocessors
    ]
    # More blocks would not shorten a kernel that takes no longer than its launch.
    long = [step for step in small if step.time_us > 2 * roofline.launch_us]
    if sum(step.time_us for step in long) >= _MAJOR * time_us:
        step = max(long, key=lambda step: step.time_us)
        yield Finding(
            "few-blocks",
            f"{step.name} runs for {time_text(step.time_us)} in {counted(math.prod(step.grid or ()), 'block')}, on a "
            f"GPU with {roofline.multiprocessors} SMs. Cut the work into more blocks: smaller tiles, or a split of the "
            "reduction.",
        )


def _launches(trace: Trace, roofline: Roofline, time_us: float) -> Iterator[Finding]:
    # A kernel that does next to nothing still has a span, which is its launch's cost too.
    idle_us = sum(step.time_us for step in trace.steps if step.time_us < roofline.launch_us / 2)
    count, outside_us = len(trace.steps), min(time_us, time_us - trace.busy_us + idle_us)
    # A long call can differ from its traced twin by more than all its launches cost.
    if _LAUNCHES * time_us <= min(outside_us, count * roofline.launch_us):
        remedy = "Fuse them, or replay them in a CUDA graph."
        if count == 1:
            remedy = f"An empty launch takes {time_text(roofline.launch_us)}. Fuse it with its neighbours, or batch it."
        yield Finding(
            "launch-bound",
            f"{outside_us / time_us:.0%} of the time goes on launching its {counted(count, 'kernel')}. {remedy}",
        )


def _at_roof(result: Result) -> Iterator[Finding]:
    roof = result.limit
    if roof and roof.name in MEMORY:
        yield Finding(
            "memory-bound",
            f"a bare {roof.name} of the same {size_text(result.work_bytes)} takes {time_text(roof.time_us)}, so at "
            f"most {max(0, 100 - roof.share_pct):.0f}% is left. To gain more, move fewer bytes: a narrower type, or "
            "fusion with the op before or after.",
        )
    elif roof and roof.name != "launch":
        yield Finding(
            "compute-bound",
            f"runs at {roof.share_pct:.0f}% of this GPU's {roof.name} matrix rate. To gain much more, do less "
            "arithmetic, or do it in a narrower type on the tensor cores.",
        )


def _by_counters(counters: Sequence[Counters]) -> Iterator[Finding]:
    top = max(counters, key=lambda each: each.time_us or 0, default=None)
    if top is None or top.sm_pct is None or top.memory_pct is None:
        return
    if top.memory_pct >= max(top.sm_pct, 100 * _AT_ROOF):
        unit = "DRAM" if (top.dram_pct or 0) >= 100 * _AT_ROOF else "the caches or shared memory"
        remedy = "Move fewer bytes: fuse it with its neighbours, or reuse more in registers."
        yield Finding("memory-bound", f"{top.name} keeps {unit} {top.memory_pct:.0f}% busy. {remedy}")
    elif top.sm_pct >= 100 * _AT_ROOF:
        remedy = "Do less arithmetic, index arithmetic included, or move it to the tensor cores."
        yield Finding("compute-bound", f"{top.name} keeps the SMs {top.sm_pct:.0f}% busy. {remedy}")
    elif stall := next((reason for reason in top.stalls_pct if reason in _STALL_REMEDIES), None):
        yield Finding(
            "latency-bound",
            f"{top.name} fills neither the SMs ({top.sm_pct:.0f}%) nor memory ({top.memory_pct:.0f}%). In "
            f"{top.stalls_pct[stall]:.0f}% of their stalls its warps wait for {_STALL_REMEDIES[stall]}.",
        )


def _temporaries(result: Result, trace: Trace, roofline: Roofline, time_us: float) -> Iterator[Finding]:
    if trace.allocated_bytes <= (result.work_bytes or math.inf):
        return
    floor_us, _ = memory_floor(roofline, 2 * trace.allocated_bytes, trace.allocated_bytes)
    # Above the call's own time, much of it is a workspace that is never touched.
    if time_us / 2 <= floor_us <= time_us:
        yield Finding(
            "memory-bound",
            f"allocates {size_text(trace.allocated_bytes)} in each call. Writing and reading that once takes "
            f"{time_text(floor_us)}, which is {floor_us / time_us:.0%} of its time. Fuse the steps, or work in pieces "
            "that stay in L2.",
        )


def _headroom(result: Result, trace: Trace, time_us: float) -> Iterator[Finding]:
    if result.limit and result.limit.share_pct < 100 * _AT_ROOF:
        times = time_by_name(trace.steps)
        top = max(times, key=times.__getitem__)
        reached = f"reaches {result.limit.share_pct:.2g}% of the roofline ({result.limit.name})"
        if result.limit.less_arithmetic:
            reached = "takes much longer than moving its inputs and outputs would"
        yield Finding(
            "headroom",
            f"{reached}, and nothing here says why. "
            f"Start with {top}, which is {min(1, times[top] / time_us):.0%} of the time. --ncu shows its stalls.",
        )
