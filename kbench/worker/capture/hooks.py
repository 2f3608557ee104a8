"""Have every call of a function or a method go through its recorder, whichever name the caller knows it by."""

import functools
import inspect
import itertools
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from kbench.records.capture import Function
from kbench.records.failure import Rejected
from kbench.worker.capture.binding import binder
from kbench.worker.capture.operators import hook_operator, operator_of
from kbench.worker.capture.recorder import Recorder
from kbench.worker.entry_point import named_function

_NUMBERS = itertools.count()


def hook(module: types.ModuleType, function: Function, recorder: Recorder) -> Function:
    """Gives what takes the arguments as they are recorded."""
    found = named_function(module, function.module, function.name)
    if isinstance(found, type):
        if not issubclass(found, torch.nn.Module | torch.autograd.Function):
            raise Rejected("error", "it is a class. Name one of its methods")
        method = "forward" if issubclass(found, torch.nn.Module) else "apply"
        return hook(module, Function(function.module, f"{function.name}.{method}"), recorder)
    if operator := operator_of(found):
        hook_operator(operator, recorder)
        # Python's bindings take other arguments than the operator, which is what the dispatcher sees.
        return Function("torch", f"ops.{operator}") if inspect.isroutine(found) else function
    if isinstance(found, torch.nn.Module):
        _replace_references(found, "forward", found.forward, recorder)
        return function
    path, _, name = function.name.rpartition(".")
    owner = functools.reduce(getattr, filter(None, path.split(".")), module)
    # An inherited method is also its siblings' method.
    if isinstance(found, types.FunctionType) and (not isinstance(owner, type) or name in vars(owner)):
        _replace_code(found, recorder)
    else:
        _replace_references(owner, name, found, recorder)
    return function


def _recording(original: Callable[..., Any], recorder: Recorder) -> Callable[..., Any]:
    bind = binder(original)

    def note_compiled() -> None:
        recorder.hidden("compile")

    # Dynamo then runs it while it traces. torch.compiler.assume_constant_result would import all of Dynamo to say so.
    vars(note_compiled)["_dynamo_marked_constant"] = True

    def recording(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            note_compiled()
            return original(*args, **kwargs)
        return recorder.call(original, bind, args, kwargs)

    return recording


def _replace_code(function: types.FunctionType, recorder: Recorder) -> None:
    """The function stays the same object, so the references in tables, closures and defaults are caught too."""
    original = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    original.__kwdefaults__, original.__qualname__ = function.__kwdefaults__, function.__qualname__
    vars(original).update(vars(function))
    name = f"_kbench_recording_{next(_NUMBERS)}"
    function.__globals__[name] = _recording(original, recorder)
    # The new code must have as many free variables as the old.
    free = [f"_{number}" for number in range(len(function.__closure__ or ()))]
    source = f"def outer({', '.join(free)}):\n def inner(*args, **kwargs):\n"
    source += f"  {'nonlocal ' + ', '.join(free) if free else 'pass'}\n  return {name}(*args, **kwargs)\n return inner"
    exec(compile(source, "<kbench capture>", "exec"), scope := dict[str, Any]())
    function.__code__ = scope["outer"](*free).__code__.replace(co_name=function.__name__)
    # For inspect.signature and inspect.getsource.
    vars(function).setdefault("__wrapped__", original)


def _replace_references(owner: Any, name: str, original: Callable[..., Any], recorder: Recorder) -> None:
    recording = functools.wraps(original)(_recording(original, recorder))
    takes_self = isinstance(inspect.getattr_static(owner, name, None), types.FunctionType)
    try:
        setattr(owner, name, staticmethod(recording) if isinstance(owner, type) and not takes_self else recording)
    except (TypeError, AttributeError):
        raise Rejected("error", f"{name} is built in, and cannot be recorded. Name a function that calls it") from None
    if isinstance(owner, types.ModuleType):
        for names in (vars(each) for each in list(sys.modules.values()) if isinstance(each, types.ModuleType)):
            names.update({key: recording for key, value in list(names.items()) if value is original})
