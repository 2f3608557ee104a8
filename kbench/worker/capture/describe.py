"""A call's arguments as Python source that makes them again. Nothing is pickled."""

import collections
import contextlib
import dataclasses
import enum
import inspect
import math
import pkgutil
import sys
import types
from dataclasses import dataclass, field
from typing import Any

import numpy
import torch
from torch import Tensor, nn

from kbench.records.capture import Brackets
from kbench.worker.capture.imports import folders_of, import_name, import_obstacle

Source = Brackets | str | int

_DICTS = (dict, collections.OrderedDict, collections.defaultdict)
_MODULE_STATE = frozenset(vars(nn.Module())) - {"training"}
# An object that leads to more than this is the whole program, and no argument of a kernel.
MOST_DEPTH, _MOST_VALUES = 12, 20_000


class Unstorable(Exception):
    pass


@dataclass
class Description:
    tensors: list[Tensor] = field(default_factory=list)
    # All that tells two calls apart, but for `numbers`.
    family: list[object] = field(default_factory=list)
    numbers: list[float] = field(default_factory=list)
    modules: set[str] = field(default_factory=set)
    dropped: list[str] = field(default_factory=list)

    def folders(self) -> list[str]:
        return sorted({folder for name in self.modules for folder in folders_of(sys.modules[name])})

    def add(self, value: Any, label: str, within: tuple[int, ...] = ()) -> Source:
        """If it raises, the description is as it was."""
        lists: tuple[list[Any], ...] = (self.tensors, self.family, self.numbers)
        lengths = list(map(len, lists))
        try:
            if id(value) in within or len(within) > MOST_DEPTH or len(self.family) > _MOST_VALUES:
                raise Unstorable(f"{label} holds itself, or too much else")
            return self._source(value.item() if isinstance(value, numpy.generic) else value, label, within)
        except Unstorable:
            for each, length in zip(lists, lengths, strict=True):
                del each[length:]
            raise

    def _source(self, value: Any, label: str, within: tuple[int, ...]) -> Source:
        kind, within = type(value), (*within, id(value))
        if isinstance(value, Tensor):
            return self._tensor(value, label)
        if kind in (int, float) and math.isfinite(value):
            # Whether a probability is 0 decides which code runs.
            self.family.append((kind, bool(value) if kind is float else value < 0))
            self.numbers.append(math.log(abs(value)) if kind is float and value else value)
            return repr(value)
        if (text := self._plain(value, label)) is not None:
            self.family.append(text)
            return text
        self.family.append((kind, len(value) if isinstance(value, tuple | list | dict) else None))
        if kind in (tuple, list, torch.Size) or (isinstance(value, tuple) and hasattr(kind, "_make")):
            items = [self.add(each, f"{label}[{index}]", within) for index, each in enumerate(value)]
            if hasattr(kind, "_make"):
                return Brackets(f"resolve_name({self._path(kind, label)})(", items, ")")
            return Brackets("[", items, "]") if kind is list else Brackets("(", items, ",)" if len(items) == 1 else ")")
        if kind in _DICTS and all(type(key) in (str, int) for key in value):
            entries = [self._entry(key, each, f"{label}[{key!r}]", within) for key, each in value.items()]
            return Brackets("{", [*entries], "}")
        if (attributes := attributes_of(value)) is None:
            raise Unstorable(f"{label} is a {kind.__module__}.{kind.__qualname__}".replace("builtins.", ""))
        path, entries = self._path(kind, label), []
        for name, each in attributes.items():
            try:
                entries.append(self._entry(name, each, f"{label}.{name}", within))
            except Unstorable as cause:
                # Most such attributes are loggers, locks and hooks, which the call does not read.
                self.dropped.append(str(cause))
        return Brackets(f"Instance({path}, {{", [*entries], "})")

    def _entry(self, key: object, value: Any, label: str, within: tuple[int, ...]) -> Brackets:
        source = self.add(value, label, within)
        self.family.append(key)
        return Brackets(f"{key!r}: ", [source], "")

    def _tensor(self, tensor: Tensor, label: str) -> int:
        if type(tensor) not in (Tensor, nn.Parameter):
            raise Unstorable(f"{label} is a {type(tensor).__name__}, which is a subclass of Tensor")
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_meta:
            raise Unstorable(f"{label} is a sparse, nested, quantized or meta tensor")
        strides = [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
        layout = tensor.is_contiguous() or (0 in strides, tuple(numpy.argsort(strides).tolist()))
        self.family.append((tensor.dtype, tensor.dim(), layout, needs_gradient(tensor)))
        self.numbers += tensor.shape
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def _plain(self, value: Any, label: str) -> str | None:
        if isinstance(value, enum.Enum):
            return f"resolve_name({self._path(type(value), label)})[{value.name!r}]"
        if value is None or value is ... or type(value) in (bool, str, bytes):
            return ascii(value)
        if type(value) in (float, complex):
            return f"{type(value).__name__}({str(value)!r})"
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return str(value)
        if isinstance(value, torch.device):
            return "DEVICE"
        if isinstance(value, slice) and all(type(each) in (int, type(None)) for each in value.__reduce__()[1]):
            return repr(value)
        if isinstance(value, set | frozenset) and all(type(each) is str for each in value):
            return f"{type(value).__name__}({sorted(value)!a})"
        # A decorator may make an object of a local class in place of a function.
        if "<locals>" in type(value).__qualname__ and (module := sys.modules.get(type(value).__module__)):
            for name in (name for name, each in vars(module).items() if each is value and not import_obstacle(module)):
                self.modules.add(module.__name__)
                return f"resolve_name({f'{import_name(module)}:{name}'!r})"
        if isinstance(value, type) or inspect.isfunction(value) or inspect.isbuiltin(value):
            return f"resolve_name({self._path(value, label)})"
        return None

    def _path(self, named: Any, label: str) -> str:
        module = sys.modules.get(named.__module__ or "")
        for name in (named.__qualname__, named.__name__) if module else ():
            with contextlib.suppress(ValueError, AttributeError):
                if module and pkgutil.resolve_name(f"{named.__module__}:{name}") is named:
                    if obstacle := import_obstacle(module):
                        raise Unstorable(f"{label} needs {name}, which {obstacle}")
                    self.modules.add(named.__module__)
                    return repr(f"{import_name(module)}:{name}")
        raise Unstorable(f"{label} needs {named.__qualname__}, which cannot be imported")


def attributes_of(value: Any) -> dict[str, Any] | None:
    """Of an object that is no more than its attributes."""
    if isinstance(value, nn.Module):
        own = {name: each for name, each in vars(value).items() if name not in _MODULE_STATE}
        return value._parameters | value._buffers | value._modules | own
    if dataclasses.is_dataclass(value) and not hasattr(value, "__dict__"):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    make: object = type(value).__new__
    is_plain = make is object.__new__ or isinstance(value, types.SimpleNamespace)
    return vars(value) if is_plain and hasattr(value, "__dict__") else None


def needs_gradient(tensor: Tensor) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()
