"""Time a callable in the caller's own process."""

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Literal

import torch

from kbench.api import arguments
from kbench.devices.choose import describe
from kbench.devices.nvidia.gpu import Device, Gpu, Host, Lap
from kbench.engine.job_runner import add_turns
from kbench.engine.lock import gpu_lock
from kbench.errors import UserError
from kbench.records.schema import Accuracy, Method, Result
from kbench.timing.sampler import Pacer, Series
from kbench.worker.protocol import Describe, Timed

_WARM_UP_CALLS = 2
_measuring = ContextVar("measuring", default=False)


def measure(fn: Callable[[], object], *, cache: Literal["cold", "warm"] = "cold") -> Result:
    """Time `fn()` on torch's current device and stream, or on the host's clock where there is no GPU.

    The median is the result's `time_us`. What `fn` computes is not checked, and what it raises reaches the caller.
    """
    if not callable(fn):
        raise arguments.refusal("fn", fn, "a callable without arguments, such as `lambda: x.sum()`")
    arguments.choice("cache", cache, "cold", "warm")
    with _open_device() as device:
        method = Method("held" if device.has_streams else "host", cache)
        began = time.perf_counter()
        _lap(device, fn)
        first_call_s = round(time.perf_counter() - began, 4)
        timed = _sample(device, method, fn)
    name = str(getattr(fn, "__name__", type(fn).__name__))
    result = Result(op="", impl=name, case={}, status="pass", message="timed, but not checked", method=method)
    add_turns(result, [timed], own_processes=1)
    result.first_call_s, result.accuracy = first_call_s, None
    return result


def _sample(device: Device, method: Method, fn: Callable[[], object]) -> Timed:
    device.flush()  # The first flush allocates and loads its kernel, which must not use up the samples' budget.
    device.synchronize()
    pacer = Pacer(device, method, [_lap(device, fn) for _ in range(_WARM_UP_CALLS)][-1].host_us)
    series = Series(pacer)
    while not series.enough():
        device.flush()
        if method.cache == "warm":
            _lap(device, fn)
        device.hold(pacer.hold_us(series.misses))
        series.add(_lap(device, fn))
    return Timed(series.process({}), Accuracy(0, None, None, None), series.findings(), series.telemetry())


def _lap(device: Device, fn: Callable[[], object]) -> Lap:
    _output, lap = device.lap(fn)
    device.synchronize()
    return lap


@contextlib.contextmanager
def _open_device() -> Iterator[Device]:
    if not torch.cuda.is_available():
        yield Host()
        return
    if torch.cuda.is_current_stream_capturing():
        raise UserError(
            "measure() waits for the GPU, so it cannot run while a CUDA graph is captured. Time its replay."
        )
    uuid = _uuid(torch.cuda.current_device())
    with _turn(uuid), contextlib.closing(Gpu(uuid)) as gpu:
        # The caller's queued work would otherwise count as part of the first call.
        gpu.synchronize()
        yield gpu


@contextlib.contextmanager
def _turn(uuid: str) -> Iterator[None]:
    # Code that tunes itself with measure() may be under a run or another measure(), which has the lock already.
    held = _measuring.get() or "kbench.worker.serve" in sys.modules
    with gpu_lock(None if held else uuid, timing=True, notice=arguments.notice):
        token = _measuring.set(True)
        try:
            yield
        finally:
            _measuring.reset(token)


@functools.cache
def _uuid(index: int) -> str:
    uuid = describe(Describe(f"cuda:{index}", [])).environment.uuid
    assert uuid
    return uuid
