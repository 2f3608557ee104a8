"""Time the kernels that set a GPU's roofline, in the way that impls are timed."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from kbench.devices.choose import open_device, select_device
from kbench.records.roofline import Roofline
from kbench.records.store import now
from kbench.stats.samples import middle_mean
from kbench.timing.sampler import Sampler, UncheckedCall
from kbench.worker.protocol import MeasureRoofline

SOURCE = Path(__file__).with_name("roofline.cu")

_SIZES = [1 << 12, 1 << 16, 1 << 18, *(1 << power for power in range(20, 31))]
_THREADS = 256
# No one grid is the fastest on every GPU and at every size.
_UNITS_PER_THREAD = (1, 4)
_SMALL_BYTES = 32 << 20
_SMALL_SAMPLES = 15
# A small read or write takes longer in some places than in others, so each sample uses other addresses.
_SHIFT_BYTES = 1216 << 10
_LARGE_SAMPLES = 3
_LAUNCH_SAMPLES = 15
# Few enough to end before the power cap lowers the clock.
_PRODUCT_SAMPLES = 5
_BLOCK_US = 120.0
# Each with the first architecture that has units for it. Older GPUs run it on their ordinary ones, if at all.
_TYPES = {
    "fp32": (torch.float32, (0, 0)),
    "tf32": (torch.float32, (8, 0)),
    "fp16": (torch.float16, (0, 0)),
    "bf16": (torch.bfloat16, (8, 0)),
    "fp8": (torch.float8_e4m3fn, (8, 9)),
}

Work = Callable[[], Any]


class RooflineKernels:
    def __init__(self, request: MeasureRoofline) -> None:
        # It loads NVRTC, which other workers need not wait for.
        from kbench.devices.nvidia.launch import load_kernel

        select_device(request.environment)
        self._device = open_device(request.environment)
        self._sampler = Sampler(self._device, request.method, _BLOCK_US, telemetry=False)
        self._gpu = torch.cuda.get_device_properties(0)
        self._kernels = {kind: load_kernel(SOURCE, f"bare_{kind}") for kind in ("read", "write", "copy")}
        self._nothing = load_kernel(SOURCE, "nothing")
        self._sizes = [size for size in _SIZES if size <= self._gpu.total_memory // 16]
        self._device.flush()
        self._device.synchronize()

    def measure(self, *, products: bool) -> Roofline:
        (launch_us,) = self._times([[partial(self._nothing.launch, 1, 32)]] * _LAUNCH_SAMPLES)
        read, write, copy = self._bandwidths()
        types = [
            name for name, (_, since) in _TYPES.items() if products and (self._gpu.major, self._gpu.minor) >= since
        ]
        rates = {name: self._product(name) for name in types}
        self._device.release_memory()
        return Roofline(now(), self._gpu.multi_processor_count, launch_us, self._sizes, read, write, copy, rates)

    def _bandwidths(self) -> list[list[float]]:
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
        for rows, columns, depth in ((4096, 32 * self._gpu.multi_processor_count, 8192), (8192, 8192, 8192)):
            a, b = (torch.randn(n, depth, device=self._device.target).to(_TYPES[name][0]) for n in (rows, columns))
            (time_us,) = self._times([[_multiplication(a, b.T)]] * _PRODUCT_SAMPLES)
            rates.append(2 * rows * columns * depth / time_us / 1e6)
        return round(max(rates), 2)

    def _times(self, rounds: Sequence[Sequence[Work]]) -> list[float]:
        """The kernels take turns: the GPU has slow spells, and one must not fall on all the samples of one kernel."""
        for work in rounds[0]:
            work()
        times = [[self._sample(work) for work in works] for works in rounds]
        return [middle_mean(samples) for samples in zip(*times, strict=True)]

    def _sample(self, work: Work) -> float:
        (time_us,) = self._sampler.take(partial(UncheckedCall, self._device, work), 1).process.samples_us
        if self._sampler.waits_for_gpu:
            raise RuntimeError("launches wait for the GPU. Is CUDA_LAUNCH_BLOCKING set?")
        return time_us


def _multiplication(a: torch.Tensor, b: torch.Tensor) -> Work:
    if a.element_size() > 1:
        return partial(torch.mm, a, b)
    scale = torch.ones((), device=a.device)
    return partial(torch._scaled_mm, a, b, scale, scale, out_dtype=torch.bfloat16, use_fast_accum=True)
