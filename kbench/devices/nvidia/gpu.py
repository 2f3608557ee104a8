"""An NVIDIA GPU as a device: CUDA events, the L2 flush, the blocking kernel and torch's allocator."""

import contextlib
import ctypes
import functools
import os
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

from kbench.devices.cpu import Cpu
from kbench.devices.errors import is_machine_error
from kbench.devices.interface import Capture, Device, Timing
from kbench.devices.nvidia import nvml
from kbench.devices.nvidia.runtime import UncheckedError, raise_last_error
from kbench.errors import UserError
from kbench.records.schema import Environment, Telemetry
from kbench.text import counted, first_line

# No GPU's clock is above this, so the blocking kernel lasts at least as long as was asked.
_CYCLES_PER_US = 3000
_WRITE_FLUSH_BYTES = 256 << 20
_SMALL_BLOCK_BYTES = 1 << 20
_POISON = 0x7F7F7F7F7F7F7F7F

_host_clock_ns = time.perf_counter_ns


class SanitizedGpu(Cpu):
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
    low_memory = False

    def __init__(self, uuid: str, *, callers: bool = False) -> None:
        """In a caller's own process, the memory that is in use before a call is not the impl's."""
        self._callers = callers
        self.target = self.home = torch.device("cuda", torch.cuda.current_device())
        raise_last_error()
        self._uuid = uuid
        properties = torch.cuda.get_device_properties(self.target)
        self.cache_bytes: int = properties.L2_cache_size
        # Two transfers a clock, on a bus whose width is in bits and whose clock is in kHz.
        rate = getattr(properties, "memory_clock_rate", 0) * getattr(properties, "memory_bus_width", 0) * 2 / 8 / 1000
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
        self._flush_buffer: torch.Tensor | None = None
        self._capture_stream: torch.cuda.Stream | None = None
        self._start(self._stream)
        self._end(self._stream)
        self.block(1)

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def flush(self) -> None:
        # A flush that writes leaves L2 full of dirty lines, and the timed kernel pays up to 9 us to evict them.
        with self.harness_memory():
            if self._flush_buffer is None:
                self._flush_buffer = torch.ones(2 * self.cache_bytes // 4, dtype=torch.float32, device=self.target)
            self._flush_buffer.sum()

    def flush_by_writing(self) -> None:
        with self.harness_memory():
            buffer = torch.empty(_WRITE_FLUSH_BYTES // 8, dtype=torch.int64, device=self.target)
        # Last, since the host has only as long as this takes to queue the call.
        buffer.fill_(1)

    def block(self, duration_us: float) -> None:
        # The spin ends by itself, so a call that synchronises cannot deadlock with it.
        self._spin(int(duration_us * _CYCLES_PER_US))

    def time(self, call: Callable[[], Any]) -> tuple[Any, Timing]:
        self._start(self._stream)
        began = _host_clock_ns()
        result = call()
        self._end(self._stream)
        host_us = (_host_clock_ns() - began) / 1000
        try:
            # Before the query, which clears the last error when the event has yet to happen.
            raise_last_error()
            queued_in_time = not self._started()
        finally:
            torch.cuda.set_stream(self._stream)
        return result, Timing(host_us, queued_in_time, lambda: self._elapsed_ms() * 1000)

    @contextlib.contextmanager
    def graph_capture(self) -> Iterator[Capture]:
        # The default stream cannot be captured.
        self._capture_stream = self._capture_stream or torch.cuda.Stream()
        with torch.cuda.stream(self._capture_stream):
            yield functools.partial(_captured, torch.cuda.graph_pool_handle())

    @contextlib.contextmanager
    def harness_memory(self) -> Iterator[None]:
        """With a pool of its own, an impl that calls empty_cache() is not charged for the reference's temporaries."""
        if self.low_memory:
            # Within a pool, torch does not give cached blocks back to make room for a larger one.
            torch.cuda.empty_cache()
        if self.low_memory or self._in_pool or torch.cuda.get_allocator_backend() != "native":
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
    def poisoned_free_memory(self) -> Iterator[None]:
        if self.low_memory:
            # The cache has just been emptied, so these blocks are the ones that the impl will get.
            for size in (_SMALL_BLOCK_BYTES, self._unreserved_bytes() * 3 // 4):
                torch.full((size // 8,), _POISON, dtype=torch.int64, device=self.target)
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
        kept = 0 if self._callers else sum(segment["allocated_size"] for segment in self._impl_segments())
        harness = torch.cuda.memory_allocated() - kept
        torch.cuda.reset_peak_memory_stats()
        return lambda: int(torch.cuda.max_memory_allocated() - harness)

    def free_bytes(self) -> int | None:
        return int(self._unreserved_bytes() + torch.cuda.memory_reserved() - torch.cuda.memory_allocated())

    def release_memory(self) -> None:
        self._flush_buffer = self._pool = None
        torch.cuda.empty_cache()
        if self.low_memory:
            torch._C._host_emptyCache()
        self.low_memory = False

    def close(self) -> None:
        """Give back the harness's own memory, and leave the rest of torch's cache as it is."""
        try:
            self.synchronize()
        except RuntimeError:
            # After a fault the pool cannot be freed, and its destructor would abort the process for trying.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._pool))
        self._flush_buffer = self._pool = None

    def read_clock(self) -> Telemetry | None:
        return nvml.read_clock(self._uuid)

    def read_state(self) -> Telemetry | None:
        return nvml.read_state(self._uuid)

    def probe_host_load(self) -> float | None:
        return None

    def _unreserved_bytes(self) -> int:
        free, total = torch.cuda.mem_get_info()
        allowed = int(total * torch.cuda.get_per_process_memory_fraction(self.target))
        return max(0, min(free, allowed - torch.cuda.memory_reserved()))

    def _impl_segments(self) -> list[dict[str, Any]]:
        segments = torch.cuda.memory_snapshot() if self._pool else []
        return [segment for segment in segments if tuple(segment["segment_pool_id"]) not in self._pool_ids]


def _captured(pool: Any, work: Callable[[], object]) -> Callable[[], object]:
    """Without torch.cuda.graph, which collects garbage and empties the cache, and hides the first of two errors."""
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    graph.capture_begin(pool)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The CUDA Graph is empty")
        try:
            work()
        except BaseException:
            with contextlib.suppress(RuntimeError):
                graph.capture_end()
            raise
        graph.capture_end()
    return graph.replay


def require_nvidia() -> None:
    """torch for ROCm calls AMD's GPUs "cuda" too."""
    if torch.version.hip:
        raise UserError(f"this torch is built for ROCm {torch.version.hip}, and kbench times NVIDIA GPUs only")


def describe_gpu(name: str) -> Environment | None:
    """`name` is cuda, cuda:N, or auto, for which there need be no GPU."""
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if count:
        require_nvidia()
    index = int(name.partition(":")[2] or 0)
    if name == "auto" and not count:
        return None
    if index >= count:
        reason = f" ({complaints[0].message})" if complaints else ""
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        reason += "" if visible is None else f" with CUDA_VISIBLE_DEVICES={visible}"
        raise UserError(f"--device {name}: torch sees {counted(count, 'GPU')}{reason}. See `kbench doctor`.")
    properties = torch.cuda.get_device_properties(index)
    return Environment(
        device=properties.name,
        device_type="cuda",
        uuid=f"{'MIG' if ' MIG ' in properties.name else 'GPU'}-{properties.uuid}",
        arch=f"sm_{properties.major}{properties.minor}",
        memory_bytes=properties.total_memory,
        cards=count,
        driver=nvml.driver_version(),
        cudnn=_cudnn_version(),
    )


def select_gpu(environment: Environment) -> None:
    # With one GPU visible, "cuda" and code that never selects a device both land on the chosen one.
    os.environ["CUDA_VISIBLE_DEVICES"] = environment.uuid or ""


def open_gpu(environment: Environment, sanitized: bool) -> Device:
    try:
        return SanitizedGpu() if sanitized else Gpu(environment.uuid or "")
    except RuntimeError as error:
        # An unchecked error is from a launch that the impl made at import.
        if is_machine_error(error) or isinstance(error, UncheckedError):
            raise
        raise UserError(f"cannot use the GPU: {first_line(error)}. See `kbench doctor`.") from None


def _cudnn_version() -> str | None:
    try:
        return str(torch.backends.cudnn.version() or "") or None
    except RuntimeError:  # A mismatched cuDNN matters only to the impls that call it.
        return None
