"""See in which precision a reference computes, which need not be that of its inputs."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kbench.numerics import nested
from kbench.numerics.compare import errors
from kbench.numerics.dtypes import ReferenceCall
from kbench.numerics.outcome import Outcome
from kbench.numerics.precision import true_fp32
from kbench.numerics.scale import rms, sample

_HALVES = (torch.float16, torch.bfloat16)
_TF32_ROUNDOFF = 2.0**-11
# Of the result's rms. Atomics move it by less from one call to the next.
_LEAST_TF32_EFFECT = 2.0**-17


def intermediate_roundoff(call: ReferenceCall) -> float:
    """That of half precision or TF32, if the reference rounds a value to it and then computes on. Otherwise 0."""
    inputs = call.own_inputs()
    with _HalfIntermediates(nested.tensors(inputs)) as seen:
        outcome = call.run(inputs)
    usual = _fp32_samples(outcome)
    del inputs, outcome
    if seen.roundoff or not usual:
        return float(seen.roundoff)
    # Whether cuDNN uses TF32 depends on the shapes, so only the answer can tell.
    with true_fp32():
        pairs = zip(usual, _fp32_samples(call.own()), strict=False)
    moved = (
        rms(errors(one, other)) > _LEAST_TF32_EFFECT * rms(other) for one, other in pairs if len(one) == len(other)
    )
    return _TF32_ROUNDOFF if any(moved) else 0.0


def _fp32_samples(outcome: Outcome) -> list[Tensor]:
    return [sample(each).clone() for each in nested.tensors(outcome) if each.dtype == torch.float32 and each.numel()]


class _HalfIntermediates(TorchFunctionMode):
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self._given, self.roundoff = set(map(nested.storage_id, inputs)), 0.0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        made = set(map(nested.storage_id, nested.tensors(result)))
        for each in nested.tensors(args):
            # A view of a value, or its shape, is no computation with it.
            if each.dtype in _HALVES and made and nested.storage_id(each) not in self._given | made:
                self.roundoff = max(self.roundoff, torch.finfo(each.dtype).eps / 2)
        return result
