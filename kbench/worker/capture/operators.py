"""Record a torch operator in the dispatcher, which sees `a @ b` and torch.matmul alike."""

import functools
import inspect
import sys
import threading
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket

from kbench.worker.capture.binding import schema_binder
from kbench.worker.capture.recorder import Recorder

# torch keeps this key free for such uses. It comes before autograd, where composite operators are taken apart, and
# all other operators skip it in C++. A dispatch mode would call Python for each of them.
_KEY = "TESTING_ONLY_GenericMode"
_DISPATCHER: Any = torch._C
_LIBRARIES: list[torch.library.Library] = []


def operator_of(function: Any) -> OpOverload | OpOverloadPacket | None:
    if isinstance(function, torch.library.CustomOpDef):
        return function._opoverload
    if isinstance(function, OpOverload | OpOverloadPacket):
        return function
    home = getattr(getattr(function, "__objclass__", function), "__module__", None) or ""
    if (inspect.isbuiltin(function) or inspect.ismethoddescriptor(function)) and home.partition(".")[0] == "torch":
        operator: OpOverloadPacket | None = getattr(torch.ops.aten, function.__name__, None)
        return operator
    return None


def hook_operator(operator: OpOverload | OpOverloadPacket, recorder: Recorder) -> None:
    _turn_key_on()
    overloads = (
        [operator] if isinstance(operator, OpOverload) else [getattr(operator, each) for each in operator.overloads()]
    )
    # A library's kernels last as long as it does.
    _LIBRARIES.append(library := torch.library.Library(overloads[0].namespace, "IMPL"))
    for overload in overloads:
        # Some overloads exist only in TorchScript. Those with `out` are what compiled code calls.
        has_out = overload is not operator and any(each.is_out for each in overload._schema.arguments)
        if _DISPATCHER._dispatch_has_kernel(overload.name()) and not has_out:
            library.impl(overload, _kernel(overload, recorder), _KEY)


def _kernel(overload: OpOverload, recorder: Recorder) -> Any:
    bind, keys = schema_binder(overload._schema), _DISPATCHER.DispatchKeySet(_DISPATCHER._parse_dispatch_key(_KEY))

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with _DISPATCHER._ExcludeDispatchKeyGuard(keys):
            if torch._guards.TracingContext.try_get():
                recorder.hidden("compile")
                return overload(*args, **kwargs)
            return recorder.call(overload, bind, args, kwargs)

    # Or Dynamo would compile this frame, when an operator is called between two compiled regions.
    return torch.compiler.disable(kernel)


@functools.cache
def _turn_key_on() -> None:
    _LIBRARIES.append(library := torch.library.Library("_", "IMPL"))
    library.fallback(torch.library.fallthrough_kernel, _KEY)
    key = _DISPATCHER._parse_dispatch_key(_KEY)

    def in_new_thread(*_: object) -> None:
        _DISPATCHER._dispatch_tls_set_dispatch_key_included(key, True)
        sys.setprofile(None)

    _DISPATCHER._dispatch_tls_set_dispatch_key_included(key, True)
    threading.setprofile(in_new_thread)
