"""Two sets of global state in one process: the impl's during its calls, and the harness's in between.

An impl may change torch's defaults, push modes or replace functions. It keeps all that for its own calls, and the
generator, the reference and the comparison see none of it.
"""

import contextlib
import math
import re
import sys
import time
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from kbench.numerics.precision import read_precision, write_precision
from kbench.records.failure import Rejected

_ABSENT = object()
_TIMERS = re.compile(r"(_cuda_)?synchronize|Event|(_cuda)?_sleep|(perf_counter|monotonic|time)(_ns)?")
_Switch = tuple[Callable[[], Any], Callable[[Any], Any]]


def _stack(length: Callable[[], int], at: Callable[[int], Any], pop: Callable[[], Any], push: Any) -> _Switch:
    def restore(modes: list[Any]) -> None:
        for _ in range(length()):
            pop()
        for mode in modes:
            push(mode)

    return lambda: [at(index) for index in range(length())], restore


def _autocast(device: str) -> _Switch:
    read, write = torch.is_autocast_enabled, torch.set_autocast_enabled
    return lambda: read(device), lambda on: write(device, on)


def _reduction(dtype: str) -> _Switch:
    name = f"cublas_allow_{dtype}_reduced_precision_reduction"
    write = getattr(torch._C, f"_set_{name}")
    # It is a pair from torch 2.10 on.
    return getattr(torch._C, f"_get_{name}"), lambda state: write(*state) if isinstance(state, tuple) else write(state)


def _attention(backend: str) -> _Switch:
    return getattr(torch._C, f"_get_{backend}_sdp_enabled"), getattr(torch._C, f"_set_sdp_use_{backend}")


_C: Any = torch._C
_SWITCHES: list[_Switch] = [
    _stack(
        _C._len_torch_function_stack,
        _C._get_function_stack_at,
        _C._pop_torch_function_stack,
        _C._push_on_torch_function_stack,
    ),
    _stack(
        _C._len_torch_dispatch_stack,
        _C._get_dispatch_stack_at,
        lambda: _C._pop_torch_dispatch_stack(None),
        _C._push_on_torch_dispatch_stack,
    ),
    (torch.get_default_dtype, _C._set_default_dtype),
    (
        lambda: (_C._get_deterministic_algorithms(), _C._get_deterministic_algorithms_warn_only()),
        lambda state: _C._set_deterministic_algorithms(state[0], warn_only=state[1]),
    ),
    _autocast("cpu"),
    _autocast("cuda"),
    (read_precision, write_precision),
    *map(_reduction, ("fp16", "bf16")),
    (_C._get_cublas_allow_fp16_accumulation, _C._set_cublas_allow_fp16_accumulation),
    *map(_attention, ("flash", "mem_efficient", "cudnn", "math")),
    (_C._get_math_sdp_allow_fp16_bf16_reduction, _C._set_math_sdp_allow_fp16_bf16_reduction),
    (_C._get_mkldnn_enabled, _C._set_mkldnn_enabled),
    (_C._get_cudnn_enabled, _C._set_cudnn_enabled),
    (_C._get_cudnn_benchmark, _C._set_cudnn_benchmark),
    (_C._get_cudnn_deterministic, _C._set_cudnn_deterministic),
    (torch.is_grad_enabled, _C._set_grad_enabled),
]


@dataclass(frozen=True)
class _Watched:
    owner: Any
    originals: dict[str, Any]
    # Nothing honest replaces any part of this owner.
    sealed: bool


class Guard:
    def __init__(self, problem: Sequence[types.ModuleType]) -> None:
        libraries = [torch, torch.Tensor, torch.fft, torch.linalg, torch.nn.functional, math]
        libraries += [torch._C, torch.cuda, torch.cuda.Stream, time]
        # All of kbench, so that no part of the checker loses its protection by moving to another package.
        own = [module for name, module in sys.modules.items() if name.startswith(("kbench.", "kbench_op_"))]
        own += [module for module in problem if module not in own]
        classes = [
            value
            for module in own
            for value in vars(module).values()
            if isinstance(value, type) and value.__module__ == module.__name__
        ]
        self._watched = [_Watched(owner, _protected_names(owner), sealed=False) for owner in libraries]
        self._watched += [
            _Watched(owner, _protected_names(owner), sealed=True) for owner in [torch.cuda.Event, *own, *classes]
        ]
        self._tensor_names = set(vars(torch.Tensor))
        self._impl_settings = [read() for read, _ in _SWITCHES]
        self._patches: list[tuple[Any, str, Any, Any]] = []

    @contextlib.contextmanager
    def impl_state(self) -> Iterator[None]:
        for owner, name, _, replacement in self._patches:
            _assign(owner, name, replacement)
        # Read each time, because a foreign problem's checker may change them too.
        harness_settings = [read() for read, _ in _SWITCHES]
        _switch(harness_settings, self._impl_settings)
        try:
            yield
        finally:
            self._impl_settings = [read() for read, _ in _SWITCHES]
            _switch(self._impl_settings, harness_settings)
            tampered = self._undo_patches()
        if tampered:
            raise Rejected("invalid", f"replaces {', '.join(tampered)}, which the timing or the check depends on")

    def _undo_patches(self) -> list[str]:
        self._patches, tampered = [], []
        for watched in self._watched:
            now = vars(watched.owner)
            if watched.originals.items() <= now.items():
                continue
            for name, original in watched.originals.items():
                if now.get(name, _ABSENT) is not original:
                    self._patches.append((watched.owner, name, original, now.get(name, _ABSENT)))
                    if watched.sealed or _TIMERS.fullmatch(name):
                        tampered.append(f"{watched.owner.__name__}.{name}")
        # Most of Tensor's methods are inherited from C, so replacing one shows as a new name.
        for name in vars(torch.Tensor).keys() - self._tensor_names:
            self._patches.append((torch.Tensor, name, _ABSENT, vars(torch.Tensor)[name]))
        for owner, name, original, _ in self._patches:
            _assign(owner, name, original)
        return tampered


def _protected_names(owner: Any) -> dict[str, Any]:
    """Functions, classes and numeric constants. Other globals may change for reasons of their own."""
    contents = vars(owner).items()
    return {
        name: value for name, value in contents if callable(value) or (name.isupper() and type(value) in (int, float))
    }


def _assign(owner: Any, name: str, value: Any) -> None:
    if value is not _ABSENT:
        setattr(owner, name, value)
    elif name in vars(owner):
        delattr(owner, name)


def _switch(current: list[Any], wanted: list[Any]) -> None:
    for (_, write), have, want in zip(_SWITCHES, current, wanted, strict=True):
        if have != want:
            write(want)
