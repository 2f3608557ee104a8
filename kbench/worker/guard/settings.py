"""torch's global settings and mode stacks, which an impl may change for its own calls."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from kbench.numerics.precision import read_precision, write_precision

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


def read_settings() -> list[Any]:
    return [read() for read, _ in _SWITCHES]


def switch_settings(current: list[Any], wanted: list[Any]) -> None:
    for (_, write), have, want in zip(_SWITCHES, current, wanted, strict=True):
        if have != want:
            write(want)


class ImplSettings:
    """Keeps what an impl sets for its own calls, and away from the harness."""

    def __init__(self) -> None:
        self._impls = read_settings()

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        # Read each time, because a foreign problem's checker may change them too.
        harness = read_settings()
        switch_settings(harness, self._impls)
        try:
            yield
        finally:
            self._impls = read_settings()
            switch_settings(self._impls, harness)
