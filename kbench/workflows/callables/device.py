"""A device that is opened in the caller's own process."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from contextvars import ContextVar

import torch

from kbench.devices.choose import describe_device
from kbench.devices.cpu import Cpu
from kbench.devices.interface import Device
from kbench.devices.nvidia.gpu import Gpu
from kbench.engine.lock import gpu_lock
from kbench.errors import UserError
from kbench.records.schema import Environment
from kbench.text import Notice

_holding = ContextVar("holding", default=False)


@functools.cache
def environment_of(device: torch.device) -> Environment:
    return describe_device(str(device))


@contextlib.contextmanager
def callers_device(which: torch.device, notice: Notice, *, timing: bool) -> Iterator[Device]:
    environment = environment_of(which)
    if not environment.uuid:
        yield Cpu()
        return
    if torch.cuda.is_current_stream_capturing():
        raise UserError("kbench waits for the GPU, so it cannot run while a CUDA graph is captured. Time its replay.")
    with (
        _locked(environment.uuid, notice, timing),
        torch.cuda.device(which),
        contextlib.closing(Gpu(environment.uuid, callers=True)) as gpu,
    ):
        # The caller's queued work would otherwise count as part of the first call.
        gpu.synchronize()
        yield gpu


@contextlib.contextmanager
def _locked(uuid: str, notice: Notice, timing: bool) -> Iterator[None]:
    # Code that tunes itself with measure() may be under a run or another measure(), which has the lock already.
    held = _holding.get() or "kbench.worker.serve" in sys.modules
    with gpu_lock(None if held else uuid, timing=timing, notice=notice):
        token = _holding.set(True)
        try:
            yield
        finally:
            _holding.reset(token)
