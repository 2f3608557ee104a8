"""A call's outputs as they stood when the timer stopped."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kbench.devices.interface import Device
from kbench.numerics import nested
from kbench.numerics.outcome import Outcome
from kbench.records.failure import Rejected
from kbench.worker.low_memory import to_host

_SAMPLE_ELEMENTS = 1024
_PLAIN = (Tensor, torch.nn.Parameter)
# The impl's changes to torch are still in force here, but it cannot change the base class.
_BASE: Any = torch._C.TensorBase


@dataclass(frozen=True)
class Snapshot:
    outcome: Outcome
    live: list[Tensor]
    samples: list[Tensor]

    def still_holds(self) -> bool:
        rows = zip(self.live, self.samples, nested.tensors(self.outcome) if self.live else (), strict=True)
        return all(
            (sample is copy or nested.same_bits(sample, _sample(live.detach()))) and nested.same_bits(copy, live)
            for live, sample, copy in rows
        )


def take_snapshot(outcome: Outcome, device: Device) -> Snapshot | None:
    """None if an output is not a plain tensor on the device."""
    live = nested.tensors(outcome)
    if not all(type(each) in _PLAIN and _is_dense_on(each, device) for each in live):
        return None
    if device.low_memory:
        outputs = [_BASE.detach(each) for each in live]
        samples = list(map(_sample, outputs))
        return Snapshot(nested.replaced(outcome, to_host(outputs, device)), live, samples)
    with device.harness_memory():
        outputs = [_BASE.detach(each) for each in live]
        if device.home != device.target:
            outputs = [each.cpu() for each in outputs]
        # A copy of a large output could trail a late writer all the way. A sample of it is copied at once.
        samples = list(map(_sample, outputs))
        pairs = zip(outputs, samples, strict=True)
        copies = (sample if _is_small(each) else _BASE.clone(each) for each, sample in pairs)
        return Snapshot(nested.replaced(outcome, copies), live, samples)


def no_snapshot_reason(outcome: Outcome, device: Device) -> str:
    for each in nested.tensors(outcome):
        if type(each) not in _PLAIN:
            name = type(each).__name__
            raise Rejected("invalid", f"returned {name}, a Tensor subclass, which can put off its work past the timer")
        if not _is_dense_on(each, device):
            kind = "dense" if each.layout == torch.strided else "sparse"
            return f"returned a {kind} tensor on {each.device}, not a dense one on {device.target}"
    return "changed what it had returned after the call"


def _is_dense_on(tensor: Tensor, device: Device) -> bool:
    return tensor.device == device.target and tensor.layout == torch.strided


def _is_small(output: Tensor) -> bool:
    return bool(_BASE.numel(output) <= _SAMPLE_ELEMENTS)


def _sample(output: Tensor) -> Tensor:
    """A small output is its own sample."""
    if not _is_small(output):
        flat = _BASE.reshape(output, -1)
        step = len(flat) // _SAMPLE_ELEMENTS | 1
        output = flat[(len(flat) - 1) % step :: step]
    copy: Tensor = _BASE.clone(output)
    return copy
