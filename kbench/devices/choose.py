"""The kinds of device, and the one that `--device` names."""

import importlib.metadata
import platform
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
import torch

from kbench import __version__
from kbench.devices.cpu import Cpu, describe_cpu, select_cpu
from kbench.devices.interface import Device
from kbench.devices.nvidia.gpu import describe_gpu, open_gpu, select_gpu
from kbench.records.schema import Environment


@dataclass(frozen=True)
class DeviceKind:
    # Takes the value of --device. Gives None for `auto` if the machine has no such device.
    describe: Callable[[str], Environment | None]
    # Runs in a worker before anything is imported. The device is opened later, after the impl has set its variables.
    select: Callable[[Environment], None]
    open: Callable[[Environment, bool], Device]


# By Environment.device_type, in the order in which `auto` tries them.
DEVICES = {
    "cuda": DeviceKind(describe_gpu, select_gpu, open_gpu),
    "cpu": DeviceKind(lambda _: describe_cpu(), select_cpu, lambda *_: Cpu()),
}


def describe_device(name: str) -> Environment:
    """With the software that drives it."""
    kinds = DEVICES.values() if name == "auto" else [DEVICES[name.partition(":")[0]]]
    return msgspec.structs.replace(
        next(filter(None, (kind.describe(name) for kind in kinds))),
        cuda=torch.version.cuda,
        torch=str(torch.__version__),
        triton=_triton_version(),
        python=platform.python_version(),
        platform=f"{platform.system()} {platform.machine()}",
        kbench=__version__,
    )


def select_device(environment: Environment) -> None:
    DEVICES[environment.device_type or ""].select(environment)


def open_device(environment: Environment, *, sanitized: bool = False) -> Device:
    return DEVICES[environment.device_type or ""].open(environment, sanitized)


def _triton_version() -> str | None:
    try:
        return importlib.metadata.version("triton")
    except importlib.metadata.PackageNotFoundError:
        return None
