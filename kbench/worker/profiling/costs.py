"""What a call costs apart from the GPU's time: the host's time, local memory and energy."""

import itertools
import statistics

from kbench.devices.nvidia.energy import NoCounter, measure_energy
from kbench.devices.nvidia.local_memory import watching_launches
from kbench.numerics.nested import size_bytes
from kbench.worker.case_runner import CaseRunner
from kbench.worker.protocol import EnergyMeasured, Inspected

_HOST_LOOPS = 5
_LOOP_CALLS = 8
# Beside this much running, a slow launch does not matter.
_LOOP_US = 20_000
_LOOP_SHARE_OF_MEMORY = 0.1
_MAX_INPUT_SETS = 256


def inspect_call(runner: CaseRunner) -> Inspected:
    calls = _loop_length(runner)
    host = [_host_us_in_a_loop(runner, calls) for _ in range(_HOST_LOOPS)]
    runner.accept(runner.plain_call(runner.draw()), " (after a loop of calls)")
    local_bytes: dict[str, int] = {}
    if runner.device.has_streams:
        draw = runner.draw()
        runner.accept(runner.call(draw, runner.copy_for_impl(draw), around=watching_launches(local_bytes)))
    return Inspected(round(statistics.median(host), 1), local_bytes)


def _loop_length(runner: CaseRunner) -> int:
    call = runner.warm_up()
    room = _LOOP_SHARE_OF_MEMORY * (runner.device.free_bytes() or 0) / max(size_bytes(call.data), 1)
    return max(1, int(min(_LOOP_CALLS, room, _LOOP_US / max(call.timing.elapsed_us(), 1))))


def _host_us_in_a_loop(runner: CaseRunner, calls: int) -> float:
    """That of the last call. The first finds the CPU's caches full of the harness, and takes several times as long."""
    impl, device = runner.impl, runner.device
    # No set is used twice, since some ops let a call overwrite its inputs.
    waiting = [runner.copy_for_impl(runner.draw()) for _ in range(calls)]
    device.synchronize()
    with impl.guard.impl_state():
        while waiting:
            with impl.watchdog.in_impl():
                timing = device.time(runner.caller.staged(waiting.pop()))[1]
                # A call that waits for the GPU must not be charged for the one before it.
                device.synchronize()
    return timing.host_us


def measure_call_energy(runner: CaseRunner, uuid: str) -> EnergyMeasured:
    """Making new inputs would take more energy than most calls, so the loop goes round several sets."""
    impl = runner.impl
    size = size_bytes(runner.inputs(runner.warm_up().data))
    # Enough that a set has left the cache when its turn comes again.
    count = 2 + (2 * runner.device.cache_bytes // max(size, 1) if impl.method.cache == "cold" else 0)
    inputs = itertools.cycle([runner.copy_for_impl(runner.draw()) for _ in range(min(count, _MAX_INPUT_SETS))])
    runner.device.synchronize()

    def run(calls: int) -> None:
        with impl.watchdog.in_impl():
            for data in itertools.islice(inputs, calls):
                runner.caller.whole(data)
            runner.device.synchronize()

    try:
        with impl.guard.impl_state():
            energy = measure_energy(uuid, run)
    except NoCounter as error:
        return EnergyMeasured(None, str(error))
    runner.accept(runner.plain_call(runner.draw()), " (after the energy loop)")
    return EnergyMeasured(energy)
