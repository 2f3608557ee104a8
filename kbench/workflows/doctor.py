"""What this machine has, and what to do about what it lacks."""

import os
import platform

from msgspec import Struct

from kbench.devices.nvidia import nvml
from kbench.devices.nvidia.tools import NCU_SOURCE, SANITIZER_SOURCE, find_tool, tool_version
from kbench.records.schema import Environment
from kbench.units import size_text

_TOOLKIT = "the CUDA toolkit (https://developer.nvidia.com/cuda-downloads) and put it on the PATH, or set CUDA_HOME"
_TOOLS = {
    "nvcc": f"Only impls with C++ host code, such as `cub`, need it. For those, install {_TOOLKIT}.",
    "ncu": f"Only `kbench profile --ncu` needs it. {NCU_SOURCE}",
    "compute-sanitizer": f"Only `kbench test --sanitize` needs it. {SANITIZER_SOURCE}",
}


class Item(Struct):
    name: str
    present: bool
    detail: str
    remedy: str | None = None


def checkup(environment: Environment | None, torch_problem: str | None) -> list[Item]:
    environment, driver, nvml_problem = environment or Environment(), nvml.driver_version(), nvml.problem()
    build = f"CUDA {environment.cuda}" if environment.cuda else "CPU build"
    return [
        _gpu(environment),
        _item("driver", driver, "Install NVIDIA's driver. In a container, start it with --gpus all."),
        Item("torch", True, f"{environment.torch} ({build}), Python {platform.python_version()}")
        if environment.torch
        else Item("torch", False, torch_problem or "not found", "pip install 'torch>=2.11'"),
        _item("Triton", environment.triton, "Triton impls need it: pip install triton (Linux only)."),
        Item("NVML", False, nvml_problem, "It comes with the driver. Without it, clocks, power and memory are null.")
        if nvml_problem
        else Item("NVML", True, "clocks, power and memory will be recorded"),
        *(_tool(name, remedy) for name, remedy in _TOOLS.items()),
    ]


def _gpu(environment: Environment) -> Item:
    cards = nvml.cards()
    if environment.device_type == "cuda":
        others = f"; the host has {len(cards)}, choose with --device cuda:N" if len(cards) > 1 else ""
        return Item(
            "GPU", True, f"{environment.device}, {environment.arch}, {size_text(environment.memory_bytes)}{others}"
        )
    if not cards:
        return Item("GPU", False, "none found", "kbench runs the CPU-sized cases, and skips impls that need a GPU.")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if environment.cuda is None:
        remedy = "Install a CUDA build of torch: https://pytorch.org/get-started/locally/"
    elif visible is not None:
        remedy = f"CUDA_VISIBLE_DEVICES is '{visible}'. Unset it, or name a card that exists."
    else:
        remedy = (
            f"The driver may be too old for CUDA {environment.cuda}. Update it, or install an older build of torch."
        )
    return Item("GPU", False, f"{cards[0].name or 'a card'} is there, but torch cannot use it", remedy)


def _tool(name: str, remedy: str) -> Item:
    path = find_tool(name)
    return _item(name, path and f"{tool_version(path) or 'version unknown'}, {path}", remedy)


def _item(name: str, detail: str | None, remedy: str) -> Item:
    return Item(name, True, detail) if detail else Item(name, False, "not found", remedy)
