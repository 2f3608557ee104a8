"""Calls made for a profiler to watch. They are staged and checked as timed calls are, but give no sample."""

import json
import os
import tempfile
from pathlib import Path

import torch
from torch.autograd.profiler import profile, record_function

from kbench.worker.case_runner import Bench
from kbench.worker.profiling.trace import CALL, traced_calls
from kbench.worker.protocol import Traced
from kbench.worker.staging import staged_call

# Under the profiler the host is several times slower than in the call that the hold is worked out from.
_HOLD_TIMES = 5
_HOLD_MARGIN_US = 600.0
_MAX_HOLD_US = 50_000.0
_NOTHING_RECORDED = (
    "CUPTI recorded nothing. Another profiler may be attached, or torch's CUPTI may not go with this driver."
)


def trace(bench: Bench, calls: int) -> Traced:
    """The call of middling length, whole: medians of its parts would not add up to any call."""
    on_gpu = bench.device.has_streams
    if on_gpu and torch.profiler.ProfilerActivity.CUDA not in torch.profiler.supported_activities():
        return Traced(None, "this build of torch has no CUPTI")
    hold_us = min(_HOLD_TIMES * bench.warm_up().lap.host_us + _HOLD_MARGIN_US, _MAX_HOLD_US)
    held = []
    # Its routine messages would pass for something that the impl printed.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    # torch.profiler.profile is a wrapper of this, and imports the compiler's settings, which takes seconds.
    with profile(use_device="cuda" if on_gpu else None, use_kineto=True, profile_memory=True) as session:
        for _ in range(calls):
            call = staged_call(bench, bench.draw(), hold_us, record_function(CALL))
            held.append(call.lap.held)
            bench.accept(call, " (traced)")
            del call
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "trace.json"
        session.export_chrome_trace(str(path))
        # The profiler writes names as they come, control characters included.
        traces = traced_calls(json.loads(path.read_text(errors="replace"), strict=False), on_gpu=on_gpu)
    if len(traces) != calls:
        return Traced(None, _NOTHING_RECORDED)
    kept = [each for each, in_time in zip(traces, held, strict=True) if in_time] or traces
    return Traced(sorted(kept, key=lambda each: each.busy_us)[len(kept) // 2])


def expose(bench: Bench) -> None:
    """One call for Nsight Compute, which was told to pass over all before and after it."""
    bench.warm_up()
    # ncu sets itself up at the first kernel that it sees, which then runs for up to 6 us longer. This takes its place.
    with torch.cuda.profiler.profile():
        bench.device.hold(1)
    bench.accept(staged_call(bench, bench.draw(), 0, torch.cuda.profiler.profile()), " (under ncu)")
