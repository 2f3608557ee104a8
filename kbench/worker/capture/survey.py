"""Profile the script, and add its time up by module and by operator."""

import atexit
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import nn
from torch.autograd import DeviceType, profiler

from kbench.records.capture import SURVEY, Share, Survey
from kbench.worker.capture.imports import import_name

# The profile is held in memory, and reading it takes longer than recording it.
_MOST_MODULE_CALLS = 10_000
_MODULE = "kbench module "
_COMPILED = ("Torch-Compiled Region", "CompiledFunction")


class _Thread(threading.local):
    def __init__(self) -> None:
        self.open: list[tuple[nn.Module, Any]] = []


def start_survey(spool: Path) -> None:
    process = os.getpid()
    thread, classes, calls = _Thread(), dict[str, type](), 0
    profile: Any = None
    running = False

    def start() -> None:
        nonlocal profile, running
        profile = profiler.profile(use_device="cuda" if torch.cuda.is_available() else None, use_kineto=True)
        profile.__enter__()
        running = True

    def stop() -> None:
        nonlocal running
        if running:
            running = False
            for hook in hooks:
                hook.remove()
            profile.__exit__(None, None, None)

    def enter(module: nn.Module, _: object) -> None:
        nonlocal calls
        if torch.compiler.is_compiling():
            return
        # A profile belongs to the thread that started it.
        if not thread.open and threading.current_thread() is threading.main_thread() and os.getpid() == process:
            if not profile:
                start()
            elif calls >= _MOST_MODULE_CALLS and not _is_capturing():
                return stop()
        calls += 1
        # That is what torch.compile makes of a module.
        is_compiled = type(module).__name__ == "OptimizedModule"
        classes[name := f"{_COMPILED[0] if is_compiled else _MODULE}{id(type(module))}"] = type(module)
        thread.open.append((module, profiler.record_function(name).__enter__()))

    def leave(module: nn.Module, *_: object) -> None:
        if not torch.compiler.is_compiling() and thread.open and thread.open[-1][0] is module:
            thread.open.pop()[1].__exit__(None, None, None)

    def finish() -> None:
        if profile and os.getpid() == process:
            cut_at = None if running else calls
            stop()
            survey = _survey(profile.function_events, classes, on_gpu=torch.cuda.is_initialized())
            (spool / SURVEY).write_bytes(msgspec.json.encode(msgspec.structs.replace(survey, cut_at=cut_at)))

    warnings.filterwarnings("ignore", "Using `torch.compile\\(module\\)` when there are global hooks")
    hooks = [
        nn.modules.module.register_module_forward_pre_hook(enter),
        nn.modules.module.register_module_forward_hook(leave, always_call=True),
    ]
    atexit.register(finish)
    # Profiling starts CUDA, which then ignores the variable. Such a script is profiled from its first module call.
    script = getattr(sys.modules["__main__"], "__file__", None)
    if script and b"CUDA_VISIBLE_DEVICES" not in Path(script).read_bytes():
        start()


def _is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _survey(events: list[Any], classes: dict[str, type], *, on_gpu: bool) -> Survey:
    # What comes before the first module call is the model's set-up.
    began = min((each.time_range.start for each in events if each.name in classes), default=0)
    events = [each for each in events if each.time_range.start >= began]
    on_host = [each for each in events if each.device_type == DeviceType.CPU]
    # The last operator with a number is the one that made the autograd node of that number.
    forward = {
        (each.thread, each.sequence_nr): each for each in on_host if each.sequence_nr >= 0 and not each.fwd_thread
    }
    functions = {each.__name__: each for each in _subclasses(torch.autograd.Function)}
    modules = {name: Share(kind.__name__, _named(kind, "forward")) for name, kind in classes.items()}
    operators: dict[str, Share] = {}
    seen_us = compiled_us = 0.0
    for event in on_host:
        kernels_us = sum(each.duration for each in event.kernels if each.name not in classes)
        time_us = kernels_us if on_gpu else event.self_cpu_time_total
        callers = list(_callers(event, forward))
        if any(name.startswith(_COMPILED) for name in callers):
            compiled_us += time_us
            continue
        around = [name for name in callers if name in modules]
        outermost = next((name for name in reversed(callers) if "::" in name or name in functions), None)
        if around or outermost or on_gpu:
            seen_us += time_us
        for name in set(around):
            modules[name].time_us += time_us
            modules[name].self_us += time_us * (name == around[0])
            modules[name].calls += name == event.name
        if outermost:
            share = operators.setdefault(outermost, Share(outermost, _operator(outermost, functions)))
            share.time_us += time_us
            share.calls += outermost == event.name and callers.count(outermost) == 1
    if on_gpu:
        kernels = (each for each in events if each.device_type != DeviceType.CPU and not each.is_user_annotation)
        all_us = sum(each.time_range.elapsed_us() for each in kernels)
    else:
        all_us = seen_us + compiled_us
    return Survey(on_gpu, all_us, list(modules.values()), list(operators.values()), max(all_us - seen_us, 0))


def _callers(event: Any, forward: dict[tuple[int, int], Any]) -> Iterator[str]:
    """From the event outwards. A backward pass leads on to the forward call that it belongs to."""
    jumped = False
    while event:
        if not event.name.startswith(("autograd::", "torch::")):
            yield event.name
        origin = None if jumped or not event.fwd_thread else forward.get((event.fwd_thread, event.sequence_nr))
        jumped |= origin is not None
        event = origin or event.cpu_parent


def _subclasses(kind: type[Any]) -> list[type]:
    return [each for child in type.__subclasses__(kind) for each in (child, *_subclasses(child))]


def _named(kind: type, method: str) -> str | None:
    module = sys.modules.get(kind.__module__)
    return f"{import_name(module)}:{kind.__qualname__}.{method}" if module and "<" not in kind.__qualname__ else None


def _operator(name: str, functions: dict[str, type]) -> str | None:
    if name in functions:
        return _named(functions[name], "apply")
    if name.startswith("aten::"):
        return name
    # An op has to import the module that defines the operator.
    definition = torch._library.custom_ops.OPDEFS.get(name)
    function = getattr(definition, "_init_fn", None)
    home = sys.modules.get(function.__module__ if function else name.partition("::")[0])
    if home and function and getattr(home, function.__name__, None) is definition:
        return f"{import_name(home)}:{function.__name__}"
    return f"{import_name(home)}:torch.ops.{name.replace('::', '.')}" if home and hasattr(home, "torch") else None
