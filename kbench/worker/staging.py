"""The state in which a timed call finds the cache and the stream, and the least time that follows from it."""

from kbench.numerics import nested
from kbench.numerics.compare import as_real
from kbench.problems.interface import Data, Draw
from kbench.worker.case_runner import Bench, Call, Watcher


def staged_call(bench: Bench, draw: Draw, hold_us: float, around: Watcher = None) -> Call:
    """A call that finds the cache and the stream as the method has them."""
    device, method = bench.device, bench.rig.method
    data = bench.hand_out(draw)
    if method.name == "leaderboard":
        device.synchronize()
        return bench.call(draw, data, device.fill_like_the_board, around=around)
    if method.cache == "warm":
        _warm(bench, data)
    else:
        device.flush()
    return bench.call(draw, data, lambda: device.hold(hold_us), around=around)


def _warm(bench: Bench, data: Data) -> None:
    """A call on other values brings in the impl's code and tables; then the inputs are read."""
    other = bench.draw()
    other_data = bench.hand_out(other)
    bench.device.flush()  # Writes back the lines that making the inputs left dirty.
    bench.plain_call(other, other_data)
    with bench.device.own_memory():
        for tensor in reversed(nested.tensors(data)):
            if tensor.numel():
                as_real(nested.bits(tensor.detach())).max()


def floor(bench: Bench, call: Call) -> tuple[int, float]:
    """The bytes that must cross the memory bus within the call, and the time that takes at the bus's peak rate."""
    method, device = bench.rig.method, bench.device
    if method.cache == "warm" or bench.work_bytes is None or device.peak_bytes_per_us is None:
        return 0, 0.0
    constant = nested.size_bytes([value for name, value in bench.inputs(call.data).items() if name in method.constant])
    # The last writes can still be in the cache when the call ends.
    moved = max(0, bench.work_bytes - constant - min(nested.size_bytes(call.outcome), device.cache_bytes))
    return moved, moved / device.peak_bytes_per_us
