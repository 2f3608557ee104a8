"""The CPU as a device. Its times exercise the tool where there is no GPU."""

import contextlib
import ctypes
import os
import platform
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from kbench.devices.interface import Capture, Timing
from kbench.errors import UserError
from kbench.records.schema import Environment, Telemetry
from kbench.system import memory

_M_PERTURB = -6
_PROBE_STEPS = 10_000
_PROBE_PRODUCTS = 10

# Bound once, so that an impl that replaces the clock gains nothing.
_host_clock_ns = time.perf_counter_ns


class Cpu:
    has_streams = low_memory = False
    # Larger than any core's private caches. A shared last-level cache can be ten times this, and is not emptied.
    cache_bytes = 16 << 20
    # Several times what one socket's memory delivers.
    peak_bytes_per_us: float | None = 2e6

    def __init__(self) -> None:
        self.target = self.home = torch.device("cpu")
        self._flush_buffer: torch.Tensor | None = None

    def synchronize(self) -> None:
        pass

    def flush(self) -> None:
        if self._flush_buffer is None:
            self._flush_buffer = torch.ones(self.cache_bytes // 4, dtype=torch.float32, device=self.home)
        self._flush_buffer.sum()

    def flush_by_writing(self) -> None:
        torch.empty(self.cache_bytes, dtype=torch.uint8).fill_(1)

    def block(self, duration_us: float) -> None:
        pass

    def time(self, call: Callable[[], Any]) -> tuple[Any, Timing]:
        start = _host_clock_ns()
        result = call()
        elapsed_us = (_host_clock_ns() - start) / 1000
        return result, Timing(elapsed_us, True, lambda: elapsed_us)

    def graph_capture(self) -> contextlib.AbstractContextManager[Capture]:
        raise UserError("a CUDA graph needs a GPU")

    def harness_memory(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def poisoned_free_memory(self) -> Iterator[None]:
        # glibc then fills every new allocation with 0x7f bytes: 3.4e38 as a float.
        mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
        mallopt(_M_PERTURB, 0x80)
        try:
            yield
        finally:
            mallopt(_M_PERTURB, 0)

    def watch_peak(self) -> Callable[[], int | None]:
        return lambda: None

    def free_bytes(self) -> int | None:
        return memory.available_bytes()

    def release_memory(self) -> None:
        pass

    def read_clock(self) -> Telemetry | None:
        return None

    def read_state(self) -> Telemetry | None:
        return None

    def probe_host_load(self) -> float | None:
        """A little of each speed that a neighbour takes away: the interpreter's, the vector units' and memory's."""
        square, start = torch.ones(96, 96, dtype=torch.float32, device=self.home), _host_clock_ns()
        sum(map(abs, range(_PROBE_STEPS)))
        for _ in range(_PROBE_PRODUCTS):
            torch.mm(square, square)
        self.flush()
        return (_host_clock_ns() - start) / 1000


def describe_cpu() -> Environment:
    info = Path("/proc/cpuinfo")
    match = re.search(r"^model name\s*:\s*(.+)", info.read_text(), re.MULTILINE) if info.exists() else None
    return Environment(device=match[1] if match else f"{platform.machine()} CPU", device_type="cpu")


def select_cpu(environment: Environment) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # One thread times repeatably on a shared machine, and leaves no pool spinning while another worker is timed.
    torch.set_num_threads(1)
    memory.cap_growth()
