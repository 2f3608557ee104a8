"""CUDA: each pass reads a row once; backward, persistent blocks keep the weight's gradient in registers"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kbench import Kernel, load_kernel

NEEDS = "sm_80+"

SOURCE = Path(__file__).with_name("persistent_rows.cu")
# Values in 16 bytes.
UNIT = 8
MOST_THREADS, ADDERS = 512, 512
# For the backward pass: the units of a thread, the values that an SM's blocks take at once, and the rows that each has
# under way. More blocks hide more of the wait for memory, but leave more partial gradients to add up.
CONFIGS = [
    {"per_thread": per_thread, "per_sm": per_sm, "stages": stages}
    for per_thread in (2, 1, 4)
    for per_sm in (8192, 4096, 16384)
    for stages in (1, 2, 3)
]


def _cdiv(count: int, unit: int) -> int:
    return -(-count // unit)


def _kernel(name: str, cols: int, per_thread: int, resident: int = 1, stages: int = 0) -> tuple[Kernel, int]:
    """With its threads."""
    units = _cdiv(cols, UNIT)
    each = max(min(per_thread, _cdiv(units, 32)), _cdiv(units, MOST_THREADS))
    threads = 32 * _cdiv(units, 32 * each)
    defines = {"COLS": cols, "THREADS": threads, "UNITS": each, "RESIDENT": resident, "STAGES": stages}
    return load_kernel(SOURCE, name, defines), threads


def _in_units(tensor: Tensor) -> Tensor:
    """Rows that do not start on 16 bytes are copied to ones that do. No model has them."""
    if (missing := -tensor.shape[-1] % UNIT) or tensor.data_ptr() % 16:
        tensor = torch.nn.functional.pad(tensor, (0, missing))
    return tensor.contiguous()


def forward(x: Tensor, weight: Tensor, cols: int, eps: float) -> Tensor:
    y = torch.empty_like(x)
    kernel, threads = _kernel("normalize", cols, per_thread=2)
    kernel.launch(len(x), threads, x, weight, y, eps)
    return y


def backward(
    x: Tensor, weight: Tensor, dy: Tensor, cols: int, eps: float, per_thread: int, per_sm: int, stages: int
) -> tuple[Tensor, Tensor]:
    gpu: Any = torch.cuda.get_device_properties()
    units, resident = len(weight) // UNIT, min(max(per_sm // len(weight), 1), 16)
    blocks, stage_bytes = min(resident * gpu.multi_processor_count, len(x)), 32 * units
    # The driver and the sums take a little shared memory of each block.
    stages = min(stages, (gpu.shared_memory_per_block_optin // resident - 1536) // stage_bytes)
    dx, dweight = torch.empty_like(x), torch.empty_like(weight)
    partials = x.new_empty(blocks, len(weight), dtype=torch.float32)
    kernel, threads = _kernel("differentiate", cols, per_thread, resident, stages)
    kernel.launch(blocks, threads, x, weight, dy, dx, partials, len(x), eps, shared_bytes=stages * stage_bytes)
    # As wide as still gives most SMs a block.
    lanes = min(max(1 << (units // 128).bit_length(), 2), 32)
    kernel, _ = _kernel("add_partials", cols, per_thread, resident, stages)
    kernel.launch(_cdiv(2 * units, lanes), ADDERS, partials, dweight, blocks, 2 * units, lanes)
    return dx, dweight


class RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float, config: dict[str, int]) -> Tensor:
        ctx.cols, ctx.eps, ctx.config = len(weight), float(eps), config
        x, weight = _in_units(x), _in_units(weight)
        ctx.save_for_backward(x, weight)
        y = forward(x, weight, ctx.cols, ctx.eps)
        # Autograd would not let the caller change a view in place.
        return y if len(weight) == ctx.cols else y[:, : ctx.cols].clone()

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, None, None]:
        x, weight = ctx.saved_tensors
        dx, dweight = backward(x, weight, _in_units(dy), ctx.cols, ctx.eps, **ctx.config)
        return dx[:, : ctx.cols], dweight[: ctx.cols], None, None


def custom_kernel(data: tuple[Tensor, Tensor, float], **config: int) -> Tensor:
    y: Tensor = RmsNorm.apply(*data, CONFIGS[0] | config)
    return y
