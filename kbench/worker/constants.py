"""Inputs that are the same tensors with the same values in every call, as weights and a KV cache are."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from kbench.devices.interface import Device
from kbench.numerics import nested
from kbench.problems.interface import Draw
from kbench.problems.op import OpSource


class Constants:
    def __init__(self, source: OpSource, names: Collection[str], device: Device) -> None:
        self._inputs, self._device = source.inputs, device
        self.names = [name for name in source.inputs if name in names]
        # A call may change these, and the next one is to find them as they were.
        self.in_place = [name for name in self.names if name in source.in_place]
        self.values: dict[str, Any] = {}
        self._impls: dict[str, Any] = {}

    def put_into(self, draw: Draw, generate: Callable[[], Draw]) -> Draw:
        if self.names and not self.values:
            source = dict(zip(self._inputs, generate().data, strict=False))
            self.values = {name: source[name] for name in self.names}
        return self._with(draw, self.values)

    def for_impl(self, copy: Callable[[dict[str, Any]], dict[str, Any]]) -> dict[str, Any]:
        self._impls = self._impls or copy(self.values)
        return self._impls

    def restore(self) -> None:
        for name in self.in_place if self._impls else ():
            nested.overwrite(self._impls[name], self.values[name])

    def as_they_are(self, draw: Draw) -> Draw:
        """With the values that the impl's calls have left."""
        with self._device.harness_memory():
            return self._with(draw, {name: nested.copied(self._impls[name]) for name in self.in_place})

    def _with(self, draw: Draw, values: dict[str, Any]) -> Draw:
        inputs = dict(zip(self._inputs, draw.data, strict=False)) | values
        return replace(draw, data=(*inputs.values(), *draw.data[len(inputs) :]))
