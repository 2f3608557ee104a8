"""Time the work that sets a card's limits, in the way that impls are timed."""

import itertools
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from kbench.devices.nvidia.gpu import Gpu
from kbench.records.roofline import Limits
from kbench.records.schema import Method
from kbench.records.store import now
from kbench.stats.samples import middle_mean
from kbench.worker.protocol import MeasureLimits

SOURCE = Path(__file__).with_name("roofline.cu")

_SIZES = [1 << 12, 1 << 16, 1 << 18, *(1 << power for power in range(20, 31))]
_THREADS = 256
# No one grid is the fastest on every card and at every size.
_UNITS_PER_THREAD = (1, 4)
_SMALL_BYTES = 32 << 20
_SMALL_SAMPLES = 15
# A small read or write takes longer in some places than in others, so each sample uses other addresses.
_SHIFT_BYTES = 1216 << 10
_LARGE_SAMPLES = 3
_LAUNCH_SAMPLES = 15
# Few enough to end before the power cap lowers the clock.
_PRODUCT_SAMPLES = 5
_HOLDS_US = (120.0, 500.0, 2000.0, 10_000.0, 100_000.0)
_TYPES = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}

Work = Callable[[], Any]


class Yardstick:
    def __init__(self, request: MeasureLimits) -> None:
        from kbench.devices.nvidia.launch import load_kernel

        os.environ["CUDA_VISIBLE_DEVICES"] = request.gpu
        self._device, self._method = Gpu(request.gpu), request.method
        self._card = torch.cuda.get_device_properties(0)
        self._kernels = {kind: load_kernel(SOURCE, f"bare_{kind}") for kind in ("read", "write", "copy")}
        self._nothing = load_kernel(SOURCE, "nothing")
        self._sizes = [size for size in _SIZES if size <= self._card.total_memory // 16]
        self._device.flush()
        self._device.synchronize()

    def measure(self, *, products: bool) -> Limits:
        (launch_us,) = self._times([[partial(self._nothing.launch, 1, 32)]] * _LAUNCH_SAMPLES)
        read, write, copy = self._streams()
        # Older cards run these two on their ordinary units, if at all.
        types = [name for name in _TYPES if self._card.major >= 8 or name in ("fp32", "fp16")] if products else []
        rates = {name: self._product(name) for name in types}
        self._device.release_memory()
        return Limits(now(), self._card.multi_processor_count, launch_us, self._sizes, read, write, copy, rates)

    def _streams(self) -> list[list[float]]:
        source = torch.randn((self._sizes[-1] + _SMALL_SAMPLES * _SHIFT_BYTES) // 4, device=self._device.target)
        target = torch.empty_like(source)

        def launch(kind: str, size: int, per_thread: int, shift: int) -> Work:
            units = size // (32 if kind == "copy" else 16)
            grid, to = -(-units // (_THREADS * per_thread)), None if kind == "read" else target[shift // 4 :]
            return partial(self._kernels[kind].launch, grid, _THREADS, source[shift // 4 :], to, units)

        times: dict[tuple[str, int, int], float] = {}
        for small, count, shift in ((True, _SMALL_SAMPLES, _SHIFT_BYTES), (False, _LARGE_SAMPLES, 0)):
            sizes = [size for size in self._sizes if (size <= _SMALL_BYTES) == small]
            keys = list(itertools.product(self._kernels, sizes, _UNITS_PER_THREAD))
            rounds = [[launch(*key, turn * shift) for key in keys] for turn in range(count)]
            times.update(zip(keys, self._times(rounds), strict=True))
        return [
            [min(times[kind, size, each] for each in _UNITS_PER_THREAD) for size in self._sizes]
            for kind in self._kernels
        ]

    def _product(self, name: str) -> float:
        torch.backends.cuda.matmul.allow_tf32 = name == "tf32"
        rates = []
        # The first shape gives every SM the same number of tiles.
        for rows, columns, depth in ((4096, 32 * self._card.multi_processor_count, 8192), (8192, 8192, 8192)):
            a, b = (torch.randn(n, depth, dtype=_TYPES[name], device=self._device.target) for n in (rows, columns))
            (time_us,) = self._times([[partial(torch.mm, a, b.T)]] * _PRODUCT_SAMPLES)
            rates.append(2 * rows * columns * depth / time_us / 1e6)
        return round(max(rates), 2)

    def _times(self, rounds: Sequence[Sequence[Work]]) -> list[float]:
        """The works take turns: the card has slow spells, and one must not fall on all the samples of one work."""
        for work in rounds[0]:
            work()
        times = [[self._sample(work) for work in works] for works in rounds]
        return [middle_mean(samples) for samples in zip(*times, strict=True)]

    def _sample(self, work: Work) -> float:
        for hold_us in _HOLDS_US:
            _stage(self._device, self._method, work, hold_us)
            _, lap = self._device.lap(work)
            self._device.synchronize()
            if lap.held or self._method.name == "leaderboard":
                return lap.elapsed_us()
        raise RuntimeError("launches wait for the GPU. Is CUDA_LAUNCH_BLOCKING set?")


def _stage(device: Gpu, method: Method, work: Work, hold_us: float) -> None:
    if method.name == "leaderboard":
        device.fill_like_the_board()
        return
    device.flush()
    if method.cache == "warm":
        work()
    device.hold(hold_us)
