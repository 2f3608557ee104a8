"""What a call costs apart from the GPU's time: the host's time, local memory and energy."""

import itertools
import statistics

from kbench.machine.energy import NoCounter, measure_energy
from kbench.protocol import Inspected, Metered
from kbench.worker.bench import Bench
from kbench.worker.local_memory import watching_launches
from kbench.worker.nested import size_bytes

_HOST_CALLS = 7
_MAX_INPUT_SETS = 256


def inspect(bench: Bench) -> Inspected:
    bench.warm_up()
    host = []
    for _ in range(_HOST_CALLS):
        call = bench.plain_call(bench.draw())
        bench.accept(call)
        host.append(call.lap.host_us)
        del call
    local_bytes: dict[str, int] = {}
    if bench.device.has_streams:
        draw = bench.draw()
        bench.accept(bench.call(draw, bench.hand_out(draw), around=watching_launches(local_bytes)))
    return Inspected(round(statistics.median(host), 1), local_bytes)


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
