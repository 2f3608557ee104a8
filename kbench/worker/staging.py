"""The state in which a timed call finds the cache and the stream, and the least time that follows from it."""

import torch

from kbench.worker.bench import Bench, Call, Draw, Watcher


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


def _warm(bench: Bench, data: tuple[torch.Tensor, ...]) -> None:
    """A call on other values brings in the impl's code and tables; then the inputs are read."""
    other = bench.draw()
    other_data = bench.hand_out(other)
    bench.device.flush()  # Writes back the lines that making the inputs left dirty.
    bench.plain_call(other, other_data)
    with bench.device.own_memory():
        for tensor in reversed(data):
            if tensor.numel():
                tensor.max()


def floor(bench: Bench, call: Call) -> tuple[int, float]:
    """The bytes that must cross the memory bus within the call, and the time that takes at the bus's peak rate."""
    method, device = bench.rig.method, bench.device
    if method.cache == "warm" or bench.work_bytes is None or device.peak_bytes_per_us is None:
        return 0, 0.0
    inputs = zip(bench.rig.op.inputs, call.data, strict=False)
    constant = sum(tensor.nbytes for name, tensor in inputs if name in method.constant)
    # The last writes can still be in the cache when the call ends.
    moved = max(0, bench.work_bytes - constant - min(call.data[-1].nbytes, device.cache_bytes))
    return moved, moved / device.peak_bytes_per_us
