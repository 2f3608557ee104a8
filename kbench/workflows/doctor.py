"""`kbench doctor`: what this machine has, what its GPU reaches, and what to do about what it lacks."""

import os
import platform

from kbench.devices.nvidia import nvml
from kbench.devices.nvidia.tools import NCU_SOURCE, SANITIZER_SOURCE, find_tool, tool_version
from kbench.engine.context import describe
from kbench.engine.launchers import fork
from kbench.engine.lock import gpu_lock
from kbench.engine.roofline import cached_roofline, gpu_roofline
from kbench.errors import UserError
from kbench.records.checkup import Checkup, CheckupItem
from kbench.records.schema import Environment, Method
from kbench.system.support import LOWEST_TORCH
from kbench.text import Notice
from kbench.units import size_text

_TOOLKIT = "the CUDA toolkit (https://developer.nvidia.com/cuda-downloads) and put it on the PATH, or set CUDA_HOME"
_TOOLS = {
    "nvcc": f"Only impls with C++ host code, such as `cub`, need it. For those, install {_TOOLKIT}.",
    "ncu": f"Only `kbench profile --ncu` needs it. {NCU_SOURCE}",
    "compute-sanitizer": f"Only `kbench test --sanitize` needs it. {SANITIZER_SOURCE}",
}


def check_machine(device: str, notice: Notice, *, measure: bool) -> Checkup:
    """With `measure`, the roofline is measured again."""
    environment = problem = roofline = None
    try:
        with fork.open_launcher() as launcher:
            environment = describe(launcher, device)
            # Only measuring has to wait for a run that is using the GPU.
            if measure or not (roofline := cached_roofline(environment, Method())):
                with gpu_lock(environment.uuid, timing=True, notice=notice):
                    roofline = gpu_roofline(launcher, environment, Method(), notice, again=measure)
    except UserError as error:
        if environment or device != "auto":
            raise
        problem = str(error).removesuffix(" See `kbench doctor`.")
    return Checkup(_items(environment, problem), roofline)


def _items(environment: Environment | None, torch_problem: str | None) -> list[CheckupItem]:
    environment, driver, nvml_problem = environment or Environment(), nvml.driver_version(), nvml.problem()
    build = f"CUDA {environment.cuda}" if environment.cuda else "CPU build"
    return [
        _gpu(environment),
        _item("driver", driver, "Install NVIDIA's driver. In a container, start it with --gpus all."),
        CheckupItem("torch", True, f"{environment.torch} ({build}), Python {platform.python_version()}")
        if environment.torch
        else CheckupItem("torch", False, torch_problem or "not found", f"pip install 'torch>={LOWEST_TORCH}'"),
        _item("Triton", environment.triton, "Triton impls need it: pip install triton (Linux only)."),
        CheckupItem(
            "NVML", False, nvml_problem, "It comes with the driver. Without it, clocks, power and memory are null."
        )
        if nvml_problem
        else CheckupItem("NVML", True, "clocks, power and memory will be recorded"),
        *(_tool(name, remedy) for name, remedy in _TOOLS.items()),
    ]


def _gpu(environment: Environment) -> CheckupItem:
    gpus = nvml.gpu_names()
    if environment.device_type == "cuda":
        others = f"; the host has {len(gpus)}, choose with --device cuda:N" if len(gpus) > 1 else ""
        return CheckupItem(
            "GPU", True, f"{environment.device}, {environment.arch}, {size_text(environment.memory_bytes)}{others}"
        )
    if not gpus:
        return CheckupItem(
            "GPU", False, "none found", "kbench runs the CPU-sized cases, and skips impls that need a GPU."
        )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if environment.cuda is None:
        remedy = "Install a CUDA build of torch: https://pytorch.org/get-started/locally/"
    elif visible is not None:
        remedy = f"CUDA_VISIBLE_DEVICES is '{visible}'. Unset it, or name a GPU that exists."
    else:
        remedy = (
            f"The driver may be too old for CUDA {environment.cuda}. Update it, or install an older build of torch."
        )
    return CheckupItem("GPU", False, f"{gpus[0] or 'a GPU'} is there, but torch cannot use it", remedy)


def _tool(name: str, remedy: str) -> CheckupItem:
    path = find_tool(name)
    return _item(name, path and f"{tool_version(path) or 'version unknown'}, {path}", remedy)


def _item(name: str, detail: str | None, remedy: str) -> CheckupItem:
    return CheckupItem(name, True, detail) if detail else CheckupItem(name, False, "not found", remedy)
