"""What a call costs apart from the GPU's time: the host's time, local memory and energy."""

import functools
import itertools
import statistics

from kbench.devices.nvidia.energy import NoCounter, measure_energy
from kbench.devices.nvidia.local_memory import watching_launches
from kbench.numerics.nested import size_bytes
from kbench.worker.case_runner import Bench
from kbench.worker.protocol import Inspected, Metered

_HOST_LOOPS = 5
_LOOP_CALLS = 8
# Beside this much running, a slow launch does not matter.
_LOOP_US = 20_000
_LOOP_SHARE_OF_MEMORY = 0.1
_MAX_INPUT_SETS = 256


def inspect(bench: Bench) -> Inspected:
    calls = _loop_length(bench)
    host = [_host_us_in_a_loop(bench, calls) for _ in range(_HOST_LOOPS)]
    bench.accept(bench.plain_call(bench.draw()), " (after a loop of calls)")
    local_bytes: dict[str, int] = {}
    if bench.device.has_streams:
        draw = bench.draw()
        bench.accept(bench.call(draw, bench.hand_out(draw), around=watching_launches(local_bytes)))
    return Inspected(round(statistics.median(host), 1), local_bytes)


def _loop_length(bench: Bench) -> int:
    call = bench.warm_up()
    room = _LOOP_SHARE_OF_MEMORY * (bench.device.free_bytes() or 0) / max(size_bytes(call.data), 1)
    return max(1, int(min(_LOOP_CALLS, room, _LOOP_US / max(call.lap.elapsed_us(), 1))))


def _host_us_in_a_loop(bench: Bench, calls: int) -> float:
    """That of the last call. The first finds the CPU's caches full of the harness, and takes several times as long."""
    rig, device = bench.rig, bench.device
    # No set is used twice, since some ops let a call overwrite its inputs.
    waiting = [bench.hand_out(bench.draw()) for _ in range(calls)]
    device.synchronize()
    with rig.guard.impl_state():
        while waiting:
            with rig.pulse.in_impl():
                lap = device.lap(functools.partial(rig.kernel, waiting.pop()))[1]
                # A call that waits for the GPU must not be charged for the one before it.
                device.synchronize()
    return lap.host_us


def meter(bench: Bench, uuid: str) -> Metered:
    """Making new inputs would take more energy than most calls, so the loop goes round several sets."""
    rig = bench.rig
    size = size_bytes(bench.inputs(bench.warm_up().data))
    # Enough that a set has left the cache when its turn comes again.
    count = 2 + (2 * bench.device.cache_bytes // max(size, 1) if rig.method.cache == "cold" else 0)
    inputs = itertools.cycle([bench.hand_out(bench.draw()) for _ in range(min(count, _MAX_INPUT_SETS))])
    bench.device.synchronize()

    def run(calls: int) -> None:
        with rig.pulse.in_impl():
            for data in itertools.islice(inputs, calls):
                rig.kernel(data)
            bench.device.synchronize()

    try:
        with rig.guard.impl_state():
            energy = measure_energy(uuid, run)
    except NoCounter as error:
        return Metered(None, str(error))
    bench.accept(bench.plain_call(bench.draw()), " (after the energy loop)")
    return Metered(energy)
