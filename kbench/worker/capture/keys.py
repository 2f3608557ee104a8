"""A key that is equal for calls of the same signature. It is made at every call, so it has to be quick."""

import itertools
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from kbench.worker.capture.describe import MOST_DEPTH, attributes_of

_PLAIN = frozenset({type(None), bool, int, float, str, torch.dtype, torch.Size})
_NUMBERS = itertools.count()
_MODULES: WeakKeyDictionary[nn.Module, int] = WeakKeyDictionary()


def key_of(value: Any, within: tuple[int, ...] = ()) -> object:
    kind = type(value)
    if kind in _PLAIN:
        # NaN is equal to nothing, and 1 to both 1.0 and True.
        return kind, value if value == value else None
    if isinstance(value, Tensor):
        strided = value.layout == torch.strided and not value.is_nested
        return (kind, value.shape, value.stride(), value.dtype, value.requires_grad, value.is_cuda) if strided else kind
    if isinstance(value, nn.Module):
        # A module is described once for each signature of the other arguments, since that is slow.
        if value not in _MODULES:
            _MODULES[value] = next(_NUMBERS)
        return _MODULES[value], value.training
    if id(value) in within or len(within) > MOST_DEPTH:
        return kind
    within = (*within, id(value))
    if isinstance(value, tuple | list):
        return kind, *[key_of(each, within) for each in value]
    if (items := value if isinstance(value, dict) else attributes_of(value)) is not None:
        return kind, *[(name, key_of(each, within)) for name, each in items.items()]
    # The identity of anything else would keep it alive, and would make every call a new signature.
    return kind, repr(value) if isinstance(value, slice) else getattr(value, "__qualname__", None)
