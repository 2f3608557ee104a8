"""Store one call: its arguments before it, and which of them it changed."""

import keyword
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kbench.numerics import nested
from kbench.numerics.gradients import can_have_gradient
from kbench.records.capture import Example, Form
from kbench.worker.capture.binding import Bound
from kbench.worker.capture.describe import Description, Source, Unstorable, needs_gradient
from kbench.worker.capture.keys import key_of
from kbench.worker.capture.values import Store, checksum, version


@dataclass(frozen=True)
class Call:
    bound: Bound
    description: Description
    arguments: dict[str, Source]
    form: Form
    # Each with the argument that it belongs to.
    tensors: list[tuple[str, Tensor]]

    @property
    def family(self) -> Hashable:
        return self.form, *self.description.family

    @property
    def elements(self) -> int:
        return sum(each.numel() for _, each in self.tensors)


def described(bound: Bound) -> Call:
    description, positional = Description(), bound.positional
    arguments: dict[str, Source] = {}
    tensors: list[tuple[str, Tensor]] = []
    for index, (name, value) in enumerate(bound.values.items()):
        try:
            if not name.isidentifier() or keyword.iskeyword(name):
                raise Unstorable(f"the keyword {name!r} is no name")
            arguments[name] = description.add(value, name)
        except Unstorable as cause:
            if name in bound.passed:
                raise Unstorable(f"an argument cannot be stored: {cause}") from None
            # The function supplies this default itself.
            positional = min(positional, index)
        tensors += [(name, each) for each in description.tensors[len(tensors) :]]
    if not tensors:
        raise Unstorable("no argument is a tensor")
    device, names = "cuda" if any(each.is_cuda for _, each in tensors) else "cpu", tuple(arguments)
    autocast = str(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else None
    return Call(bound, description, arguments, Form(names[:positional], names[positional:], autocast), tensors)


def _with_gradients(name: str, value: Any) -> list[str]:
    """The argument, or those of its tensors that need one if it also has buffers or frozen weights."""
    floats = {label: each for label, each in nested.labelled_by_name({name: value}).items() if can_have_gradient(each)}
    wanted = [label for label, each in floats.items() if needs_gradient(each)]
    return [name] if wanted and len(wanted) == len(floats) else wanted


class Started:
    """A call that is about to be made."""

    def __init__(self, call: Call, store: Store) -> None:
        self._call = call
        self._before = [(version(each), checksum(each)) for _, each in call.tensors]
        totals = (total for _, total in self._before)
        self._stored = store.add([(*pair, total) for pair, total in zip(call.tensors, totals, strict=True)])
        self._grad = [label for name in call.arguments for label in _with_gradients(name, call.bound.values[name])]
        self._objects = self._keys()

    def example(self, result: Any, slot: int, family: int) -> Example:
        call, pairs = self._call, list(zip(self._call.tensors, self._before, strict=True))
        bumped = {name for (name, each), (old, _) in pairs if version(each) != old}
        written = {name for (name, each), (_, old) in pairs if checksum(each) != old}
        # A cache may be given new tensors in place of its old ones.
        changed = bumped | written | {name for name, key in self._keys().items() if key != self._objects[name]}
        if not (changed or nested.tensors(result)):
            raise Unstorable("they return no tensor, and change none")
        return Example(
            slot=slot,
            form=call.form,
            family=family,
            numbers=call.description.numbers,
            elements=call.elements,
            arguments=call.arguments,
            tensors=self._stored,
            passed=list(call.bound.passed),
            grad=self._grad,
            in_place=sorted(changed),
            unversioned=sorted(written - bumped),
            folders=call.description.folders(),
            dropped=call.description.dropped,
        )

    def _keys(self) -> dict[str, object]:
        return {name: key_of(each) for name, each in self._call.bound.values.items() if not isinstance(each, Tensor)}
