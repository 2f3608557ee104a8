"""What differs between two sides, apart from their times."""

import json

from kbench.records.labels import commit_text, config_text
from kbench.records.profile import Launch, time_by_name
from kbench.records.results import NOT_LOADED, SHARED_CODE, has_finding
from kbench.records.schema import KINDS, MODES, TIMED_KINDS, Environment, Result, Run, Telemetry
from kbench.stats.intervals import has_times
from kbench.timing.methods import find_method, method_text
from kbench.units import shape_text, size_text, time_text

_ENVIRONMENT = {
    "device": "device",
    "uuid": "GPU",
    "driver": "driver",
    "cuda": "CUDA",
    "cudnn": "cuDNN",
    "torch": "torch",
    "triton": "Triton",
    "python": "Python",
    "kbench": "kbench",
}
_TELLING_FINDINGS = ("host-sync", "gpu-shared", "stale-tuning")
_CLOCK_SHARE = 0.01
_MEMORY_SHARE = 0.01
_MEMORY_BYTES = 4096
# A kernel's time is from one traced call, so less than these may be chance.
_KERNEL_SHARE = 0.015
_KERNEL_US = 0.3
_MAX_KERNELS = 4


def environment_differences(a: Environment, b: Environment) -> list[str]:
    pairs = ((label, getattr(a, name), getattr(b, name)) for name, label in _ENVIRONMENT.items())
    return [_change(label, old, new) for label, old, new in pairs if old != new]


def commit_difference(a: Environment, b: Environment) -> list[str]:
    old, new = commit_text(a), commit_text(b)
    return [_change("commit", old, new)] if old != new else []


def on_cpu_and_gpu(a: Run, b: Run) -> bool:
    return {a.environment.device_type, b.environment.device_type} == {"cpu", "cuda"}


def obstacles(a: Run, b: Run, old: Result | None, new: Result | None) -> list[str]:
    """Why the two times are not of the same quantity."""
    if on_cpu_and_gpu(a, b):
        return ["one run is on the CPU and the other on a GPU"]
    found = _unknown(a, old) + _unknown(b, new)
    if a.environment.device != b.environment.device:
        found.append(_change("device", a.environment.device, b.environment.device))
    if old and new and old.method and new.method and (old.method, old.mode) != (new.method, new.mode):
        found.append(f"method ({method_text(old.method, old.mode)}) -> ({method_text(new.method, new.mode)})")
    if old and new and old.op_hash and new.op_hash and old.op_hash != new.op_hash:
        found.append(f"the definition of {old.op} changed")
    findings = (finding for result in (old, new) if result for finding in result.findings)
    found += [finding.message for finding in findings if finding.code in (SHARED_CODE, NOT_LOADED)]
    return list(dict.fromkeys(found))


def damaged_times(a: Run, b: Run, old: Result | None, new: Result | None) -> list[str]:
    return [*_damaged_time(a, old), *_damaged_time(b, new)]


def _damaged_time(run: Run, result: Result | None) -> list[str]:
    timed = result and result.status == "pass" and result.role == "benchmark" and run.kind in TIMED_KINDS
    if not (result and timed) or has_times(result):
        return []
    what = "no possible samples" if result.time_us else f"the time {json.dumps(result.time_us)}"
    return [f"the run {run.id} is damaged: it has {what} for this row"]


def _unknown(run: Run, result: Result | None) -> list[str]:
    """What a later release stored. Nothing here says how such times vary, or what they stand for."""
    found = [f"runs of the kind {run.kind}"] if run.kind not in KINDS else []
    if result and result.method and not find_method(result.method):
        found.append(f"the method {result.method.name} with a {result.method.cache} cache")
    if result and result.mode not in MODES:
        found.append(f"the mode {result.mode}")
    return [f"this kbench does not know {what}" for what in found]


def other_differences(old: Result, new: Result, environment: list[str]) -> list[str]:
    found = ["the impl's source changed"] if old.impl_hash != new.impl_hash else []
    if not found and None not in (old.imports_hash, new.imports_hash) and old.imports_hash != new.imports_hash:
        found.append("a module that it imports from this repository changed")
    if old.kernels is not None and new.kernels is not None:
        found += _kernel_differences(old.kernels, new.kernels)
    if old.telemetry and new.telemetry:
        found += _gpu_differences(old.telemetry, new.telemetry)
    found += environment
    if old.processes and new.processes and (before := _tuning(old)) != (after := _tuning(new)):
        found.append(f"tuned configuration ({before}) -> ({after})")
    for name in sorted(old.torch_flags.keys() | new.torch_flags.keys()):
        if (was := old.torch_flags.get(name, "default")) != (now := new.torch_flags.get(name, "default")):
            found.append(_change(name, was, now))
    for code in _TELLING_FINDINGS if old.status == new.status else ():
        in_a, in_b = (has_finding(each, {code}) for each in (old, new))
        found += [f"only {'A' if in_a else 'B'} has the finding {code}"] if in_a != in_b else []
    return [*found, *memory_difference(old, new)] or ["nothing else that kbench records differs"]


def memory_difference(old: Result, new: Result) -> list[str]:
    before, after = old.peak_memory_bytes, new.peak_memory_bytes
    if before is None or after is None or abs(after - before) < max(_MEMORY_BYTES, _MEMORY_SHARE * before):
        return []
    return [_change("peak memory", size_text(before), size_text(after))]


def _kernel_differences(a: list[Launch], b: list[Launch]) -> list[str]:
    """The kernels that changed, those that moved the time most first."""
    old, new = time_by_name(a), time_by_name(b)
    found = []
    for name in sorted({**old, **new}, key=lambda name: -abs(new.get(name, 0) - old.get(name, 0))):
        if name not in old or name not in new:
            found.append(f"{name} {'appeared' if name in new else 'went'} ({time_text(new.get(name, old.get(name)))})")
            continue
        before, after = (_traits([each for each in side if each.name == name]) for side in (a, b))
        changes = [_change(label, before[label], after[label]) for label in before if before[label] != after[label]]
        if abs(new[name] - old[name]) > max(_KERNEL_US, _KERNEL_SHARE * old[name]):
            verb = "grew" if new[name] > old[name] else "shrank"
            changes.insert(0, _change(verb, time_text(old[name]), time_text(new[name])))
        found += [f"{name} {', '.join(changes)}"] if changes else []
    rest = len(found) - _MAX_KERNELS
    return found[:_MAX_KERNELS] + [f"and {rest} more of the kernels changed"] * (rest > 0)


def _traits(launches: list[Launch]) -> dict[str, str]:
    columns = {
        "registers": [str(each.registers) for each in launches],
        "grid": [shape_text(each.grid) for each in launches],
        "block": [shape_text(each.block) for each in launches],
        "shared memory": [size_text(each.shared_bytes) for each in launches],
        "launches": [str(sum(each.count for each in launches))],
    }
    return {label: "/".join(dict.fromkeys(values)) for label, values in columns.items()}


def _gpu_differences(a: Telemetry, b: Telemetry) -> list[str]:
    def apart(old: int | None, new: int | None) -> bool:
        return bool(old and new and abs(new - old) > _CLOCK_SHARE * old)

    def clocks(each: Telemetry) -> str:
        return "-".join(map(str, dict.fromkeys((each.sm_clock_min_mhz, each.sm_clock_max_mhz))))

    found = []
    if apart(a.sm_clock_min_mhz, b.sm_clock_min_mhz) or apart(a.sm_clock_max_mhz, b.sm_clock_max_mhz):
        found.append(_change("SM clock", clocks(a), f"{clocks(b)} MHz"))
    if apart(a.memory_clock_mhz, b.memory_clock_mhz):
        found.append(_change("memory clock", a.memory_clock_mhz, f"{b.memory_clock_mhz} MHz"))
    if a.throttle_reasons is not None and b.throttle_reasons is not None and a.throttle_reasons != b.throttle_reasons:
        found.append(_change("throttling", *(", ".join(each.throttle_reasons or ["none"]) for each in (a, b))))
    return found


def _tuning(result: Result) -> str:
    configs = sorted({config for process in result.processes for config in process.tuning.values()})
    configs += [] if result.config is None else [config_text(result.config)]
    return "; ".join(configs) or "none"


def _change(label: str, old: object, new: object) -> str:
    return f"{label} {old or 'unknown'} -> {new or 'unknown'}"
