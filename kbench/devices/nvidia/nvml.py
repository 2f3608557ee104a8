"""Read-only NVML queries. Any one of them can be denied or unsupported, and its field is then None."""

import functools
from collections.abc import Callable
from typing import Any

import pynvml

from kbench.records.schema import Telemetry

# The bits of nvmlClocksEventReasons. "GPU idle" (0x1) is left out: it is set between any two calls.
_REASONS = {
    0x2: "application-clocks",
    0x4: "power-cap",
    0x8: "hardware-slowdown",
    0x10: "sync-boost",
    0x20: "software-thermal",
    0x40: "hardware-thermal",
    0x80: "power-brake",
    0x100: "display-clock",
}


@functools.cache
def problem() -> str | None:
    """Why NVML cannot be used, if it cannot."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return str(error)
    return None


def driver_version() -> str | None:
    version: str | None = _ask(pynvml.nvmlSystemGetDriverVersion)
    return version


def gpu_names() -> list[str | None]:
    handles = (_ask(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(_ask(pynvml.nvmlDeviceGetCount) or 0))
    return [_ask(pynvml.nvmlDeviceGetName, handle) for handle in handles]


def allows_one_process(uuid: str | None) -> bool:
    mode = uuid and _ask(pynvml.nvmlDeviceGetComputeMode, _handle(uuid))
    return bool(mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS)


def read_clock(uuid: str) -> Telemetry:
    """The two figures that change from call to call, which are also the two quickest to read."""
    clock = _ask(pynvml.nvmlDeviceGetClockInfo, _handle(uuid), pynvml.NVML_CLOCK_SM)
    mask = _either("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons", _handle(uuid))
    reasons = None if mask is None else tuple(name for bit, name in _REASONS.items() if mask & bit)
    return Telemetry(sm_clock_min_mhz=clock, sm_clock_max_mhz=clock, throttle_reasons=reasons)


def read_state(uuid: str) -> Telemetry:
    handle = _handle(uuid)
    milliwatts = _ask(pynvml.nvmlDeviceGetPowerUsage, handle)
    # In a container NVML lists processes under the host's ids, so only their number means anything.
    running = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
    temperature = _either("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature", handle, pynvml.NVML_TEMPERATURE_GPU)
    return Telemetry(
        memory_clock_mhz=_ask(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_MEM),
        temperature_c=temperature,
        power_w=None if milliwatts is None else round(milliwatts / 1000, 1),
        memory_used_bytes=getattr(_ask(pynvml.nvmlDeviceGetMemoryInfo, handle), "used", None),
        gpu_processes=None if running is None else len(running),
    )


def energy_j(uuid: str) -> float | None:
    """What the GPU has used since the driver was loaded."""
    millijoules = _ask(pynvml.nvmlDeviceGetTotalEnergyConsumption, _handle(uuid))
    return None if millijoules is None else millijoules / 1000


def power_limit_w(uuid: str) -> float | None:
    milliwatts = _ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, _handle(uuid))
    return None if milliwatts is None else milliwatts / 1000


@functools.cache
def _handle(uuid: str) -> Any:
    # CUDA and NVML number the GPUs differently, so an index could name another GPU.
    return _ask(pynvml.nvmlDeviceGetHandleByUUID, uuid)


def _either(current: str, older: str, *args: Any) -> Any:
    """Old drivers lack the current name of a query, and new bindings may drop the older one."""
    answer = _ask(getattr(pynvml, current, None), *args)
    return _ask(getattr(pynvml, older, None), *args) if answer is None else answer


def _ask(query: Callable[..., Any] | None, *args: Any) -> Any:
    if query is None or problem() or any(arg is None for arg in args):
        return None
    try:
        return query(*args)
    except pynvml.NVMLError:
        return None
