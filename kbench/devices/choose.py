"""Choose the device, and report it with the software that drives it."""

import importlib.metadata
import os
import platform
import re
import warnings
from pathlib import Path

import torch

from kbench import __version__
from kbench.devices.nvidia import nvml
from kbench.errors import UserError
from kbench.problems.formats import load_definition
from kbench.records.schema import Environment
from kbench.text import counted
from kbench.worker.protocol import Describe, Described


def describe(request: Describe) -> Described:
    for op in request.ops:
        # A broken KernelBench problem costs only its own rows.
        if op.kind != "kernelbench":
            load_definition(op)
    index = _choose_card(request.device)
    card = None if index is None else torch.cuda.get_device_properties(index)
    return Described(
        Environment(
            device=card.name if card else _cpu_name(),
            device_type="cuda" if card else "cpu",
            uuid=_uuid(str(card.uuid), card.name) if card else None,
            arch=f"sm_{card.major}{card.minor}" if card else None,
            memory_bytes=card.total_memory if card else None,
            cards=torch.cuda.device_count() if card else None,
            driver=nvml.driver_version() if card else None,
            cuda=torch.version.cuda,
            cudnn=_cudnn_version() if card else None,
            torch=str(torch.__version__),
            triton=_triton_version(),
            python=platform.python_version(),
            platform=f"{platform.system()} {platform.machine()}",
            kbench=__version__,
        )
    )


def _choose_card(device: str) -> int | None:
    if device == "cpu":
        return None
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if device == "auto":
        return 0 if count else None
    index = int(device.partition(":")[2] or 0)
    if index >= count:
        reason = f" ({complaints[0].message})" if complaints else ""
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        reason += "" if visible is None else f" with CUDA_VISIBLE_DEVICES={visible}"
        raise UserError(f"--device {device}: torch sees {counted(count, 'GPU')}{reason}. See `kbench doctor`.")
    return index


def _uuid(bare: str, name: str) -> str:
    return f"MIG-{bare}" if " MIG " in name else f"GPU-{bare}"


def _cudnn_version() -> str | None:
    try:
        return str(torch.backends.cudnn.version() or "") or None
    except RuntimeError:  # A mismatched cuDNN matters only to the impls that call it.
        return None


def _triton_version() -> str | None:
    try:
        return importlib.metadata.version("triton")
    except importlib.metadata.PackageNotFoundError:
        return None


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    match = re.search(r"^model name\s*:\s*(.+)", info.read_text(), re.MULTILINE) if info.exists() else None
    return match[1] if match else f"{platform.machine()} CPU"
