"""Load an impl and its op into this process, on the chosen device."""

import contextlib
import importlib
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from kbench.devices.nvidia.gpu import Device, Gpu, Host, SanitizedGpu
from kbench.errors import UserError
from kbench.problems.formats import load_definition
from kbench.problems.interface import Definition, Kernel
from kbench.records.schema import Finding, Method
from kbench.system import memory
from kbench.worker.builds import isolate_builds
from kbench.worker.failures import is_the_machines
from kbench.worker.guard import Guard
from kbench.worker.protocol import Load, Loaded, Prepare, Pulse
from kbench.worker.revision import follow_revision


@dataclass(frozen=True)
class Rig:
    op: Definition
    kernel: Kernel
    supports: Callable[[dict[str, Any]], Any] | None
    folder: Path
    device: Device
    guard: Guard
    pulse: Pulse
    method: Method
    seed: int
    process: int


def build_rig(request: Load, pulse: Pulse, spare: Rig | None = None) -> tuple[Rig, Loaded]:
    path = Path(os.fsdecode(request.impl))
    sys.argv = [str(path)]
    op = spare.op if spare else _load_op(request)
    isolate_builds(path)
    follow_revision(path)
    guard, defaults, began = Guard(op.modules), _torch_flags(), time.perf_counter()
    # Unless this is a spare, CUDA is still untouched, so environment variables that the impl sets take effect.
    with pulse.in_impl(), guard.impl_state():
        module = op.import_impl(path)
        flags = _torch_flags()
    import_s = time.perf_counter() - began
    device = spare.device if spare else _open(request.gpu, sanitizing=request.sanitizing)
    op.open(device, request.seed)
    with pulse.in_impl(), guard.impl_state():
        kernel = op.kernel(module, path)
    supports = getattr(module, "supports_case", None)
    rig = Rig(op, kernel, supports, path.parent, device, guard, pulse, request.method, request.seed, request.process)
    changed = {name: value for name, value in flags.items() if value != defaults[name]}
    return rig, Loaded(round(import_s, 3), changed, _flag_findings(changed))


def spare_rig(request: Prepare, pulse: Pulse) -> Rig:
    """All that can be made ready before the impl is known."""
    op, device = _load_op(request), _open(request.gpu)
    op.open(device, 0)
    if request.gpu:
        # Triton loads its driver at a process's first launch.
        with contextlib.suppress(Exception):
            importlib.import_module("triton.runtime").driver.active.get_current_target()
    return Rig(op, lambda _: None, None, Path(), device, Guard(op.modules), pulse, request.method, 0, 0)


def _load_op(request: Load | Prepare) -> Definition:
    # With one card visible, "cuda" and code that never selects a device both land on the chosen card.
    os.environ["CUDA_VISIBLE_DEVICES"] = request.gpu or ""
    if request.gpu is None:
        # One thread times repeatably on a shared machine, and leaves no pool spinning while another worker is timed.
        torch.set_num_threads(1)
        memory.cap_growth()
    return load_definition(request.op)


def _open(gpu: str | None, *, sanitizing: bool = False) -> Device:
    if gpu is None:
        return Host()
    try:
        return SanitizedGpu() if sanitizing else Gpu(gpu)
    except RuntimeError as error:
        if is_the_machines(error):
            raise
        raise UserError(f"cannot use the GPU: {str(error).partition(chr(10))[0]}. See `kbench doctor`.") from None


def _torch_flags() -> dict[str, str]:
    # Reading allow_tf32 raises once anything has been set through fp32_precision, but this way always works.
    backends: Any = torch.backends
    return {
        "matmul_fp32_precision": backends.cuda.matmul.fp32_precision,
        "conv_fp32_precision": backends.cudnn.conv.fp32_precision,
        "fp16_accumulation": str(backends.cuda.matmul.allow_fp16_accumulation),
        "fp16_reduction": str(backends.cuda.matmul.allow_fp16_reduced_precision_reduction),
        "bf16_reduction": str(backends.cuda.matmul.allow_bf16_reduced_precision_reduction),
        "cudnn_benchmark": str(backends.cudnn.benchmark),
        "cudnn_deterministic": str(backends.cudnn.deterministic),
        "deterministic_algorithms": str(torch.are_deterministic_algorithms_enabled()),
        "default_dtype": str(torch.get_default_dtype()),
    }


def _flag_findings(changed: dict[str, str]) -> list[Finding]:
    if not {"tf32", "bf16"} & set(changed.values()):
        return []
    message = (
        "turns TF32 on at import. That reaches only its own process here, but in a program it would lower the "
        "precision of all other code. Set the flag around the call that needs it."
    )
    return [Finding("tf32-on", message)]
