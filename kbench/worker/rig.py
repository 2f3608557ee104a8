"""Load an impl and its op into this process, on the chosen device."""

import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from kbench.errors import UserError
from kbench.machine import memory
from kbench.protocol import Load, Loaded, Pulse, Rejected
from kbench.records.schema import Case, Finding, Method
from kbench.worker import board
from kbench.worker.builds import isolate_builds
from kbench.worker.definition import Data, Definition, load_definition
from kbench.worker.devices import Device, Gpu, Host, SanitizedGpu
from kbench.worker.failures import is_device_fault, is_out_of_memory
from kbench.worker.guard import Guard
from kbench.worker.loader import import_file
from kbench.worker.revision import follow_revision


@dataclass(frozen=True)
class Rig:
    op: Definition
    kernel: Callable[[Data], Any]
    supports: Callable[[Case], Any] | None
    folder: Path
    device: Device
    guard: Guard
    pulse: Pulse
    method: Method
    seed: int
    process: int


def build_rig(request: Load, pulse: Pulse) -> tuple[Rig, Loaded]:
    # With one card visible, "cuda" and code that never selects a device both land on the chosen card.
    os.environ["CUDA_VISIBLE_DEVICES"] = request.gpu or ""
    if request.gpu is None:
        # One thread times repeatably on a shared machine, and leaves no pool spinning while another worker is timed.
        torch.set_num_threads(1)
        memory.cap_growth()
    path = Path(os.fsdecode(request.impl))
    sys.argv = [str(path)]
    op = load_definition(request.op)
    board.install(op, path.parent)
    isolate_builds(path)
    follow_revision(path)
    guard, defaults, began = Guard(), _torch_flags(), time.perf_counter()
    # CUDA is still untouched, so the environment variables that an impl sets at import take effect.
    with pulse.in_impl(), guard.impl_state():
        module = import_file(path, "kbench_impl")
        flags = _torch_flags()
    import_s = time.perf_counter() - began
    kernel = getattr(module, "custom_kernel", None)
    if not callable(kernel):
        raise Rejected("error", f"{path.name} has no custom_kernel(data). If it is a helper, start its name with _")
    supports = getattr(module, "supports_case", None)
    device = _open(request)
    rig = Rig(op, kernel, supports, path.parent, device, guard, pulse, request.method, request.seed, request.process)
    changed = {name: value for name, value in flags.items() if value != defaults[name]}
    return rig, Loaded(round(import_s, 3), changed, _flag_findings(changed))


def _open(request: Load) -> Device:
    if request.gpu is None:
        return Host()
    try:
        return SanitizedGpu() if request.sanitizing else Gpu(request.gpu)
    except RuntimeError as error:
        if is_out_of_memory(error) or is_device_fault(error):
            raise
        raise UserError(f"cannot use the GPU: {str(error).partition(chr(10))[0]}. See `kbench doctor`.") from None


def _torch_flags() -> dict[str, str]:
    # Reading allow_tf32 raises once anything has been set through fp32_precision, but this way always works.
    backends: Any = torch.backends
    return {
        "matmul_fp32_precision": backends.cuda.matmul.fp32_precision,
        "conv_fp32_precision": backends.cudnn.conv.fp32_precision,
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
