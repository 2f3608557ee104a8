"""Load an impl and its op into this process, on the chosen device."""

import os
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from kbench.devices.choose import open_device, select_device
from kbench.devices.interface import Device
from kbench.problems.autocast import under_autocast
from kbench.problems.formats import load_problem
from kbench.problems.impls import Impl, reference_impls, require_loadable
from kbench.problems.importer import load_library_afresh
from kbench.problems.interface import ImplFunction, Problem
from kbench.records.schema import FORWARD, Finding, Method
from kbench.worker.builds import isolate_builds, replace_build_lock
from kbench.worker.compilers import has_compiled, watch_autotuner
from kbench.worker.configured import Configured
from kbench.worker.entry_point import import_home, named_function, spread
from kbench.worker.guard.guard import Guard, SettingsGuard
from kbench.worker.modes.table import MODE_BY_NAME
from kbench.worker.protocol import Load, Loaded, Prepare
from kbench.worker.revision.files import FileRecorder, follow_revision
from kbench.worker.watchdog import Watchdog


@dataclass(frozen=True)
class LoadedImpl:
    problem: Problem
    kernel: ImplFunction
    supports: Callable[[dict[str, Any]], Any] | None
    folder: Path
    device: Device
    guard: Guard | SettingsGuard
    watchdog: Watchdog
    method: Method
    seed: int
    process: int
    compiled_at_import: bool = False
    files: FileRecorder = field(default_factory=FileRecorder)
    # A foreign problem's reference is its baseline too.
    is_reference: bool = False
    # Gives the kernel for this problem, or for one with other parameters.
    build: Callable[[Problem], ImplFunction] | None = None
    mode: str = FORWARD
    is_compiled_reference: bool = False
    configured: Configured = field(default_factory=Configured)


def load_into_worker(
    request: Load, watchdog: Watchdog, prepared: LoadedImpl | None = None
) -> tuple[LoadedImpl, Loaded]:
    path = Path(os.fsdecode(request.impl))
    sys.argv = [str(path)]
    require_loadable(path, request.entry, request.module)
    load_library_afresh(Impl("", path, "", None, request.entry, request.module))
    problem = prepared.problem if prepared else problem_on_device(request)
    isolate_builds(path)
    files = follow_revision(path, request.op, recorded=request.process == 0)
    guard, defaults, began = prepared.guard if prepared else new_guard(problem), _torch_flags(), watchdog.clock()
    # Unless the worker was prepared, CUDA is still untouched, so environment variables that the impl sets take effect.
    with watchdog.in_impl(), guard.impl_state(), files.recording():
        module = import_home(problem, path, request.module) if request.entry else problem.import_impl(path)
        flags = _torch_flags()
    import_s = watchdog.clock() - began
    device = prepared.device if prepared else open_device(request.environment, sanitized=request.sanitized)
    problem.open(device, request.seed)
    watchdog.mark_imported()

    configured = Configured(request.saved)

    def build(problem: Problem) -> ImplFunction:
        return under_autocast(request.op, _kernel(request, module, configured, problem), device.target.type)

    with watchdog.in_impl(), guard.impl_state(), files.recording():
        kernel = build(problem)
    impl = LoadedImpl(
        problem=problem,
        kernel=kernel,
        supports=getattr(module, "supports_case", None),
        folder=path.parent,
        device=device,
        guard=guard,
        watchdog=watchdog,
        method=request.method,
        seed=request.seed,
        process=request.process,
        compiled_at_import=has_compiled(),
        files=files,
        is_reference=request.impl == request.op.path and not request.entry,
        build=build,
        mode=request.mode,
        is_compiled_reference=path == reference_impls()["compile"],
        configured=configured,
    )
    changed = {name: value for name, value in flags.items() if value != defaults[name]}
    findings, configs = _flag_findings(changed), configured.storable()
    return impl, Loaded(round(import_s, 3), changed, findings, impl.compiled_at_import, files.take(), configs)


def _kernel(request: Load, module: types.ModuleType, configured: Configured, problem: Problem) -> ImplFunction:
    path, listed = Path(os.fsdecode(request.impl)), vars(module).get("CONFIGS")
    if request.entry:
        function = named_function(module, request.module or path.name, request.entry)
        return configured.bound(spread(function, request.entry, problem), listed, function)
    if path in reference_impls().values():
        return problem.reference_kernel(module.wrap)
    # A KernelBench solution is a module, and any custom_kernel beside it is only a part of that.
    like = None if problem.source.runs_in_sets else vars(module).get("custom_kernel")
    return configured.bound(problem.kernel(module, path), listed, like)


def new_guard(problem: Problem) -> Guard:
    """kbench's own hooks come first. Taken for the impl's patches, they would be swapped in and out at every call."""
    replace_build_lock()
    watch_autotuner()
    return Guard(problem.modules)


def problem_on_device(request: Load | Prepare) -> Problem:
    select_device(request.environment)
    return MODE_BY_NAME[request.mode].problem(load_problem(request.op))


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
