"""A device that records what is asked of it, and whose clock follows a script. Its tensors are on the CPU."""

import contextlib
import os
import time
from dataclasses import dataclass, field
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from kbench.devices.choose import DeviceKind
from kbench.devices.cpu import describe_cpu
from kbench.devices.interface import Timing
from kbench.records.schema import Environment, Telemetry

GPU = Environment(device="Fake GPU", device_type="cuda", uuid="GPU-fake", memory_bytes=1 << 36, cards=1)


@dataclass
class Script:
    """A call takes `cold_us` or `warm_us`, and whatever it asks of time.sleep(), which returns at once."""

    cold_us: float = 10.0
    warm_us: float = 6.0
    # What queueing a call takes, for the next calls in turn. The last figure is for all that follow.
    host_us: list[float] = field(default_factory=lambda: [50.0])
    # What the devices were asked, in order. A test may add entries of its own.
    events: list[str] = field(default_factory=list)
    blocks_us: list[float] = field(default_factory=list)


class _Recording(TorchDispatchMode):
    """As in a CUDA graph, a replay repeats the operators on the same memory, and nothing that Python did."""

    def __init__(self):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        result = func(*args, **(kwargs or {}))
        if not func.is_view and "empty" not in func.__name__:
            self.steps.append((func, args, kwargs or {}, result))
        return result

    def replay(self):
        with torch.no_grad():
            for func, args, kwargs, result in self.steps:
                for old, new in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                    if isinstance(old, torch.Tensor) and old is not new:
                        old.copy_(new)


class FakeDevice:
    target = home = torch.device("cpu")
    low_memory = False
    cache_bytes = 16 << 20
    peak_bytes_per_us = 2e6

    def __init__(self, script, *, has_streams):
        self.script, self.has_streams = script, has_streams
        self._cold, self._blocked_us = False, 0.0

    def synchronize(self):
        self.script.events.append("synchronize")
        self._blocked_us = 0.0

    def flush(self):
        self.script.events.append("flush")
        self._cold = True

    def flush_by_writing(self):
        self.script.events.append("flush by writing")
        self._cold = True

    def block(self, duration_us):
        self.script.events.append("block")
        self.script.blocks_us.append(duration_us)
        self._blocked_us = duration_us

    def time(self, call):
        script, slept = self.script, []
        script.events.append("start")
        with mock.patch.object(time, "sleep", slept.append):
            returned = call()
        script.events.append("stop")
        host_us = script.host_us.pop(0) if len(script.host_us) > 1 else script.host_us[0]
        # As on a GPU, the device idles between the events for as long as the host is behind.
        idle_us = max(0.0, host_us - self._blocked_us) if self.has_streams else 0.0
        elapsed_us = (script.cold_us if self._cold else script.warm_us) + 1e6 * sum(slept) + idle_us
        self._cold = False
        return returned, Timing(host_us, not idle_us, lambda: elapsed_us)

    @contextlib.contextmanager
    def graph_capture(self):
        def capture(work):
            self.script.events.append("capture")
            with _Recording() as recording:
                work()
            return recording.replay

        yield capture

    def harness_memory(self):
        return contextlib.nullcontext()

    def poisoned_free_memory(self):
        self.script.events.append("poison")
        return contextlib.nullcontext()

    def watch_peak(self):
        return lambda: None

    def free_bytes(self):
        return 1 << 36

    def release_memory(self):
        self.script.events.append("release")
        self.low_memory = False

    def read_clock(self):
        self.script.events.append("read clock")
        return Telemetry(1980, 1980, throttle_reasons=()) if self.has_streams else None

    def read_state(self):
        return None

    def probe_host_load(self):
        return None


def _hide_gpus(environment):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def fake_devices(script):
    """In place of kbench's table of devices. `auto` finds no GPU, so `--device cuda` asks for the fake one."""

    def kind(describe, *, has_streams):
        return DeviceKind(describe, _hide_gpus, lambda *_: FakeDevice(script, has_streams=has_streams))

    return {
        "cuda": kind(lambda name: None if name == "auto" else GPU, has_streams=True),
        "cpu": kind(lambda _: describe_cpu(), has_streams=False),
    }
