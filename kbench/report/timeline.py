"""A profile's calls in the trace format that Perfetto opens."""

from collections.abc import Iterator
from typing import Any

import msgspec

from kbench.records.labels import case_text
from kbench.records.profile import Trace
from kbench.records.schema import Run
from kbench.timing.methods import impl_label

# Below the numbers of the GPU's streams.
_HOST, _OTHER_THREADS, _FIRST_STREAM = 1, 2, 10
_DETAILS = ("full_name", "grid", "block", "registers", "shared_bytes", "local_bytes", "size_bytes", "operator")


def timeline_json(run: Run) -> bytes:
    """Each impl and case is a process of its own. Their first launches line up, so that they can be compared."""
    calls = [
        (f"{result.op} {impl_label(result)} {case_text(result.case)}", result.profile.trace)
        for result in run.results
        if result.profile and result.profile.trace
    ]
    lead_us = max((_first_launch_us(trace) for _, trace in calls), default=0)
    events = [
        {"pid": process, **event}
        for process, (name, trace) in enumerate(calls, 1)
        for event in _events(name, trace, lead_us - _first_launch_us(trace))
    ]
    return msgspec.json.encode({"displayTimeUnit": "ns", "traceEvents": events})


def _first_launch_us(trace: Trace) -> float:
    return next((step.start_us for step in trace.steps if step.kind != "operator"), 0.0)


def _events(name: str, trace: Trace, shift_us: float) -> Iterator[dict[str, Any]]:
    def span(title: str, thread: int, start_us: float, time_us: float, **args: object) -> dict[str, Any]:
        return {
            "ph": "X",
            "name": title,
            "tid": thread,
            "ts": round(shift_us + start_us, 3),
            "dur": time_us,
            "args": args,
        }

    launches = [step for step in trace.steps if step.kind != "operator"]
    threads = {_HOST: "host", _OTHER_THREADS: "host, other threads"}
    threads |= {_FIRST_STREAM + (step.stream or 0): f"GPU stream {step.stream}" for step in launches}
    yield {"ph": "M", "name": "process_name", "args": {"name": name}}
    for thread, title in threads.items():
        yield {"ph": "M", "name": "thread_name", "tid": thread, "args": {"name": title}}
    yield span(name, _HOST, 0, trace.traced_host_us)
    for event in trace.host_events:
        yield span(event.name, _OTHER_THREADS if event.thread else _HOST, event.start_us, event.time_us)
    for step in launches:
        details = {field: getattr(step, field) for field in _DETAILS if getattr(step, field) is not None}
        yield span(step.name, _FIRST_STREAM + (step.stream or 0), step.start_us, step.time_us, **details)
