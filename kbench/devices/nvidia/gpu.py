"""All that differs between a GPU and the CPU: the clock, the cache flush, memory and telemetry."""

import contextlib
import ctypes
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from kbench.devices.nvidia import nvml
from kbench.records.schema import Telemetry
from kbench.system import memory

# No card's clock is above this, so a hold lasts at least as long as was asked.
_CYCLES_PER_US = 3000
_BOARD_FILL_BYTES = 256 << 20
_M_PERTURB = -6
_PACE_STEPS = 10_000
_PACE_PRODUCTS = 10

_host_clock_ns = time.perf_counter_ns


@dataclass(frozen=True)
class Lap:
    """One call's readings. The device's time is known only once the device has caught up."""

    host_us: float
    held: bool
    elapsed_us: Callable[[], float]


class Device(Protocol):
    # Where the impl's tensors are, and where the harness makes inputs and answers.
    target: torch.device
    home: torch.device
    has_streams: bool
    cache_bytes: int
    peak_bytes_per_us: float | None

    def synchronize(self) -> None: ...
    def flush(self) -> None: ...
    def fill_like_the_board(self) -> None: ...
    def hold(self, duration_us: float) -> None: ...
    def lap(self, call: Callable[[], Any]) -> tuple[Any, Lap]: ...
    def own_memory(self) -> contextlib.AbstractContextManager[None]: ...
    def spoiled_free_memory(self) -> contextlib.AbstractContextManager[None]: ...
    def watch_peak(self) -> Callable[[], int | None]: ...
    def free_bytes(self) -> int | None: ...
    def release_memory(self) -> None: ...
    def read_clock(self) -> Telemetry | None: ...
    def read_state(self) -> Telemetry | None: ...
    def pace_us(self) -> float | None: ...


class Host:
    has_streams = False
    # Larger than any core's private caches. A shared last-level cache can be ten times this, and is not emptied.
    cache_bytes = 16 << 20
    # Several times what one socket's memory delivers.
    peak_bytes_per_us: float | None = 2e6

    def __init__(self) -> None:
        self.target = self.home = torch.device("cpu")
        self._sweep: torch.Tensor | None = None

    def synchronize(self) -> None:
        pass

    def flush(self) -> None:
        if self._sweep is None:
            self._sweep = torch.ones(self.cache_bytes // 4, dtype=torch.float32, device=self.home)
        self._sweep.sum()

    def fill_like_the_board(self) -> None:
        torch.empty(self.cache_bytes, dtype=torch.uint8).fill_(1)

    def hold(self, duration_us: float) -> None:
        pass

    def lap(self, call: Callable[[], Any]) -> tuple[Any, Lap]:
        start = _host_clock_ns()
        result = call()
        elapsed_us = (_host_clock_ns() - start) / 1000
        return result, Lap(elapsed_us, True, lambda: elapsed_us)

    def own_memory(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def spoiled_free_memory(self) -> Iterator[None]:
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

    def pace_us(self) -> float | None:
        """A little of each speed that a neighbour takes away: the interpreter's, the vector units' and memory's."""
        square, start = torch.ones(96, 96, dtype=torch.float32, device=self.home), _host_clock_ns()
        sum(map(abs, range(_PACE_STEPS)))
        for _ in range(_PACE_PRODUCTS):
            torch.mm(square, square)
        self.flush()
        return (_host_clock_ns() - start) / 1000


class SanitizedGpu(Host):
    """The harness stays on the CPU, so that every kernel that compute-sanitizer sees is the impl's."""

    def __init__(self) -> None:
        super().__init__()
        self.target = torch.device("cuda", 0)

    def synchronize(self) -> None:
        torch.cuda.synchronize()


class _RawBlock:
    def __init__(self, address: int, size: int) -> None:
        self.__cuda_array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}


class Gpu:
    """torch's current device, and its current stream."""

    has_streams = True

    def __init__(self, uuid: str) -> None:
        self.target = self.home = torch.device("cuda", torch.cuda.current_device())
        self._uuid = uuid
        card = torch.cuda.get_device_properties(self.target)
        self.cache_bytes: int = card.L2_cache_size
        # Two transfers a clock, on a bus whose width is in bits and whose clock is in kHz.
        rate = getattr(card, "memory_clock_rate", 0) * getattr(card, "memory_bus_width", 0) * 2 / 8 / 1000
        self.peak_bytes_per_us: float | None = rate or None
        self._stream = torch.cuda.current_stream()
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        # Bound once, so that an impl that replaces them for the length of its call gains nothing.
        self._start, self._end, self._started = start.record, end.record, start.query
        self._elapsed_ms = lambda: start.elapsed_time(end)
        self._spin = torch.cuda._sleep
        self._pool: torch.cuda.MemPool | None = None
        self._in_pool = False
        self._pool_ids: set[tuple[int, int]] = set()
        self._sweep: torch.Tensor | None = None
        self._start(self._stream)
        self._end(self._stream)
        self.hold(1)

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def flush(self) -> None:
        # A flush that writes leaves L2 full of dirty lines, and the timed kernel pays up to 9 us to evict them.
        with self.own_memory():
            if self._sweep is None:
                self._sweep = torch.ones(2 * self.cache_bytes // 4, dtype=torch.float32, device=self.target)
            self._sweep.sum()

    def fill_like_the_board(self) -> None:
        with self.own_memory():
            torch.empty(_BOARD_FILL_BYTES // 8, dtype=torch.int64, device=self.target).fill_(1)

    def hold(self, duration_us: float) -> None:
        # The spin ends by itself, so a call that synchronises cannot deadlock with it.
        self._spin(int(duration_us * _CYCLES_PER_US))

    def lap(self, call: Callable[[], Any]) -> tuple[Any, Lap]:
        self._start(self._stream)
        began = _host_clock_ns()
        result = call()
        self._end(self._stream)
        host_us = (_host_clock_ns() - began) / 1000
        held = not self._started()
        torch.cuda.set_stream(self._stream)
        return result, Lap(host_us, held, lambda: self._elapsed_ms() * 1000)

    @contextlib.contextmanager
    def own_memory(self) -> Iterator[None]:
        """A pool of the harness's own. The impl is never handed a block that held an answer, and an impl that calls
        empty_cache() is not charged for freeing the reference's temporaries."""
        if self._in_pool or torch.cuda.get_allocator_backend() != "native":
            yield
            return
        if self._pool is None:
            self._pool = torch.cuda.MemPool()
            self._pool_ids.add(self._pool.id)
        self._in_pool = True
        try:
            with torch.cuda.use_mem_pool(self._pool):
                yield
        finally:
            self._in_pool = False

    @contextlib.contextmanager
    def spoiled_free_memory(self) -> Iterator[None]:
        for segment in self._impl_segments():
            address = segment["address"]
            for block in segment["blocks"]:
                # Other pools belong to CUDA graphs, which go on using blocks that torch counts as free.
                if block["state"] == "inactive" and tuple(segment["segment_pool_id"]) == (0, 0):
                    torch.as_tensor(_RawBlock(address, block["size"]), device=self.target).fill_(0x7F)
                address += block["size"]
        self.synchronize()
        yield

    def watch_peak(self) -> Callable[[], int | None]:
        if self._pool is None:
            return lambda: None
        harness = torch.cuda.memory_allocated() - sum(segment["allocated_size"] for segment in self._impl_segments())
        torch.cuda.reset_peak_memory_stats()
        return lambda: int(torch.cuda.max_memory_allocated() - harness)

    def free_bytes(self) -> int | None:
        return int(torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated())

    def release_memory(self) -> None:
        self._sweep = self._pool = None
        torch.cuda.empty_cache()

    def close(self) -> None:
        """Give back the harness's own memory, and leave the rest of torch's cache as it is."""
        try:
            self.synchronize()
        except RuntimeError:
            # After a fault the pool cannot be freed, and its destructor would abort the process for trying.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._pool))
        self._sweep = self._pool = None

    def read_clock(self) -> Telemetry | None:
        return nvml.read_clock(self._uuid)

    def read_state(self) -> Telemetry | None:
        return nvml.read_state(self._uuid)

    def pace_us(self) -> float | None:
        return None

    def _impl_segments(self) -> list[dict[str, Any]]:
        segments = torch.cuda.memory_snapshot() if self._pool else []
        return [segment for segment in segments if tuple(segment["segment_pool_id"]) not in self._pool_ids]
