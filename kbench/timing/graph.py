"""Many calls in one CUDA graph, each on inputs of its own. A replay is staged as a single held call is."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from kbench.devices.interface import Device, Timing
from kbench.stats.noise import GRAPH_NOISE
from kbench.timing.held import HELD
from kbench.timing.interface import Batching, ReadyBatch, Stage
from kbench.timing.stopping import median_within

# A replay costs a few microseconds beyond its kernels, which the calls share. Each of them has to be checked.
_MOST_CALLS = 16


def _capture(device: Device, stages: Sequence[Stage], warm_up: Callable[[], object]) -> ReadyBatch:
    calls: list[Callable[[], Any]] = []
    returned: list[Any] = []
    with device.graph_capture() as capture:
        # Libraries set up a workspace for each stream, which must not become part of the graph.
        warm_up()
        untimed = capture(lambda: calls.extend(stage() for stage in stages))
        replay = capture(lambda: returned.extend(call() for call in calls))

    def timed() -> tuple[list[Any], Timing]:
        return returned, device.time(replay)[1].per_call(len(stages))

    return ReadyBatch(untimed, timed)


GRAPH = dataclasses.replace(
    HELD,
    name="graph",
    label="CUDA graph",
    enough=median_within(0.001, 0.005, least=5, most=30),
    cpu_name=None,
    needs_gpu=True,
    noise=GRAPH_NOISE,
    batching=Batching(
        _capture,
        _MOST_CALLS,
        captures=True,
        advice="Look for work that is done only at capture: on the host, or on another stream than the current one",
    ),
)
