"""Joules for each call, from the GPU's energy counter."""

import time
from collections.abc import Callable

from kbench.devices.nvidia import nvml
from kbench.records.profile import Energy
from kbench.records.results import merge_telemetry

# The counter moves about ten times a second, so every span starts and ends just as it moves.
LOOP_S = 2.0
IDLE_S = 1.0
_SETTLE_S = 0.25
_PATIENCE_S = 2.0
_BATCH_S = 0.05


class NoCounter(Exception):
    pass


def measure_energy(uuid: str, run: Callable[[int], None]) -> Energy:
    """`run` makes that many calls, and returns when the GPU has finished them."""
    time.sleep(_SETTLE_S)
    rested_at, rested_j = _next_tick(uuid)
    time.sleep(IDLE_S)
    began_at, began_j = _next_tick(uuid)
    idle_w = (began_j - rested_j) / (began_at - rested_at)

    calls, batch, readings = 0, 1, []
    while (now := time.perf_counter()) - began_at < LOOP_S:
        run(batch)
        calls += batch
        batch *= 2 if time.perf_counter() - now < _BATCH_S else 1
        readings.append(nvml.read_clock(uuid))
    loop_s = time.perf_counter() - began_at
    # The counter trails the work. What the GPU draws at rest meanwhile is taken off again.
    time.sleep(_SETTLE_S)
    ended_at, ended_j = _next_tick(uuid)
    above_idle_j = ended_j - began_j - idle_w * (ended_at - began_at)

    seen = merge_telemetry(readings)
    assert seen
    return Energy(
        per_call_j=float(f"{(above_idle_j + idle_w * loop_s) / calls:.4g}"),
        above_idle_j=float(f"{above_idle_j / calls:.4g}"),
        power_w=round(idle_w + above_idle_j / loop_s, 1),
        idle_w=round(idle_w, 1),
        calls=calls,
        per_call_us=round(1e6 * loop_s / calls, 3),
        power_limit_w=nvml.power_limit_w(uuid),
        capped=None if seen.throttle_reasons is None else "power-cap" in seen.throttle_reasons,
        sm_clock_min_mhz=seen.sm_clock_min_mhz,
    )


def _next_tick(uuid: str) -> tuple[float, float]:
    first, deadline = nvml.energy_j(uuid), time.perf_counter() + _PATIENCE_S
    while (joules := nvml.energy_j(uuid)) is not None and first is not None:
        if joules != first:
            return time.perf_counter(), joules
        if time.perf_counter() > deadline:
            raise NoCounter(f"the GPU's energy counter did not move in {_PATIENCE_S:g} s")
        time.sleep(0.001)
    raise NoCounter("NVML gives no energy counter for this GPU. It needs Volta or newer, and a whole GPU, not MIG.")
