"""Calls made for CUPTI and Nsight Compute to record."""

import json
import os
import tempfile
from pathlib import Path

import torch
from torch.autograd.profiler import profile, record_function

from kbench.worker.case_runner import CaseRunner
from kbench.worker.profiling.trace import CALL, traced_calls
from kbench.worker.protocol import Traced
from kbench.worker.timed_calls import call_for_profiler

# Under the profiler the host is several times slower than in the warm-up call.
_BLOCK_TIMES = 5
_BLOCK_MARGIN_US = 600.0
_MAX_BLOCK_US = 50_000.0
_NOTHING_RECORDED = (
    "CUPTI recorded nothing. Another profiler may be attached, or torch's CUPTI may not go with this driver."
)


def trace_calls(runner: CaseRunner, calls: int) -> Traced:
    """The call of middling length, whole: medians of its parts would not add up to any call."""
    on_gpu = runner.device.has_streams
    if on_gpu and torch.profiler.ProfilerActivity.CUDA not in torch.profiler.supported_activities():
        return Traced(None, "this build of torch has no CUPTI")
    block_us = min(_BLOCK_TIMES * runner.warm_up().timing.host_us + _BLOCK_MARGIN_US, _MAX_BLOCK_US)
    in_time = []
    # Its routine messages would pass for something that the impl printed.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    # torch.profiler.profile is a wrapper of this, and imports the compiler's settings, which takes seconds.
    with profile(use_device="cuda" if on_gpu else None, use_kineto=True, profile_memory=True) as session:
        for _ in range(calls):
            in_time.append(call_for_profiler(runner, " (traced)", block_us, record_function(CALL)).queued_in_time)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "trace.json"
        session.export_chrome_trace(str(path))
        # The profiler writes names as they come, control characters included.
        traces = traced_calls(json.loads(path.read_text(errors="replace"), strict=False), on_gpu=on_gpu)
    if len(traces) != calls:
        return Traced(None, _NOTHING_RECORDED)
    kept = [each for each, queued in zip(traces, in_time, strict=True) if queued] or traces
    return Traced(sorted(kept, key=lambda each: each.busy_us)[len(kept) // 2])


def call_under_ncu(runner: CaseRunner) -> None:
    """One call for Nsight Compute, which was told to pass over all before and after it."""
    runner.warm_up()
    # ncu sets itself up at the first kernel that it sees, which then runs for up to 6 us longer. This takes its place.
    with torch.cuda.profiler.profile():
        runner.device.block(1)
    call_for_profiler(runner, " (under ncu)", 0, torch.cuda.profiler.profile())
