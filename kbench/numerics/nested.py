"""Tensors inside tuples, lists, dicts, dataclasses and modules: finding them, and copying them with their strides."""

import collections
import copy
import dataclasses
import enum
import re
import types
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from kbench.numerics.pieces import pieces

# The device that the tensors on each device go to.
Moves = dict[torch.device, torch.device]
# Gives an empty tensor like this one on that device.
Allocate = Callable[[Tensor, torch.device], Tensor]

_OPAQUE = (type, types.ModuleType, types.FunctionType, types.MethodType, enum.Enum)
_PLAIN = frozenset({type(None), bool, int, float, str})
# A module's weight is written `.weight`.
_IN_MODULE = re.compile(r"\._(?:parameters|buffers|modules)\['(\w+)'\]")
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def labelled(value: Any, label: str = "", within: tuple[int, ...] = ()) -> dict[str, Tensor]:
    """Each tensor under its path, such as `[1]['bias']`. A bare tensor's path is empty."""
    if isinstance(value, Tensor):
        return {label: value}
    found: dict[str, Tensor] = {}
    for key, item in () if id(value) in within else _items(value):
        step = f"[{key!r}]" if isinstance(value, tuple | list | dict) else f".{key}"
        found |= labelled(item, label + step, (*within, id(value)))
    return found


def labelled_by_name(values: dict[str, Any]) -> dict[str, Tensor]:
    """Each path starts with its value's name, as in `data[0]`."""
    found = (item for name, value in values.items() for item in labelled(value, name).items())
    return {_IN_MODULE.sub(r".\1", label): each for label, each in found}


def tensors(value: Any) -> list[Tensor]:
    return [value] if isinstance(value, Tensor) else list(labelled(value).values())


def other_values(value: Any, within: tuple[int, ...] = ()) -> list[Any]:
    """All that is neither a tensor nor holds anything, such as a scalar argument."""
    if isinstance(value, Tensor) or id(value) in within:
        return []
    items = [item for _, item in _items(value)]
    return [each for item in items for each in other_values(item, (*within, id(value)))] if items else [value]


def size_bytes(value: Any) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in _distinct(value).values())


def mapped(value: Any, change: Callable[[Tensor], Any], within: tuple[int, ...] = ()) -> Any:
    """New containers around changed tensors, in the order of `tensors`."""
    if isinstance(value, Tensor):
        return change(value)
    if type(value) in _PLAIN or id(value) in within:
        return value
    within = (*within, id(value))
    items = {key: mapped(item, change, within) for key, item in _items(value)}
    if type(value) is dict:
        return items
    if isinstance(value, tuple):
        return getattr(type(value), "_make", type(value))(items.values())
    if not items and not isinstance(value, list | dict):
        return value
    other = copy.copy(value)
    for key, item in items.items():
        if isinstance(other, list | dict):
            other[key] = item
        else:
            object.__setattr__(other, key, item)
    return other


def replaced(value: Any, others: Iterable[Tensor]) -> Any:
    remaining = iter(others)
    return mapped(value, lambda _: next(remaining))


def copied(
    value: Any, moves: Moves | None = None, *, non_blocking: bool = False, allocate: Allocate | None = None
) -> Any:
    """A kernel must meet the strides, the offsets and the shared storage that the generator made."""
    distinct = _distinct(value)
    sharers = collections.Counter(map(storage_id, distinct.values()))
    storages: dict[int, torch.UntypedStorage] = {}

    def copy_to(device: torch.device, tensor: Tensor) -> Tensor:
        if allocate and tensor.numel():
            return allocate(tensor, device).copy_(tensor)
        return tensor.to(device, non_blocking=non_blocking, copy=True)

    def one(tensor: Tensor) -> Tensor:
        device, key, plain = (moves or {}).get(tensor.device, tensor.device), storage_id(tensor), tensor.detach()
        if not tensor.numel():
            twin = copy_to(device, plain)
        elif sharers[key] == 1 and tensor.is_contiguous() and not tensor.storage_offset():
            # fp4 has no copy of its own.
            twin = copy_to(device, bits(plain) if tensor.element_size() == 1 else plain).view(tensor.dtype)
        else:
            if key not in storages:
                whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
                storages[key] = copy_to(device, whole).untyped_storage()
            twin = torch.empty(0, dtype=tensor.dtype, device=device)
            twin.set_(storages[key], tensor.storage_offset(), tensor.shape, tensor.stride())
        if isinstance(tensor, torch.nn.Parameter):
            return torch.nn.Parameter(twin, tensor.requires_grad)
        return twin.requires_grad_() if tensor.requires_grad else twin

    twins = {key: one(tensor) for key, tensor in distinct.items()}
    return mapped(value, lambda tensor: twins[id(tensor)])


def same_layout(first: Any, second: Any) -> bool:
    def layout(value: Any) -> list[Any]:
        return [(label, each.shape, each.dtype) for label, each in labelled(value).items()]

    return layout(first) == layout(second)


def overwrite(targets: Any, sources: Any, *, by_kernel: bool = False) -> None:
    """With `by_kernel` it stays out of the GPU's copy queues, where it would hold up other streams' copies."""
    for target, source in zip(tensors(targets), tensors(sources), strict=True):
        # A broadcast dimension is one element in memory, and torch refuses to write it many times over.
        once = unbroadcast(target)
        old, new = (bits(each.detach())[once] for each in (target, source))
        if by_kernel and old.device == new.device and not old.is_complex():
            torch.add(new, 0, out=old)
        else:
            old.copy_(new, non_blocking=True)


def unbroadcast(tensor: Tensor) -> tuple[slice, ...]:
    """The index that takes one element of each broadcast dimension."""
    return tuple(slice(None if stride else 1) for stride in tensor.stride())


def bits(tensor: Tensor) -> Tensor:
    """As integers, which compare exactly, and have the kernels that fp8 and fp4 lack."""
    wanted = _BITS.get(tensor.element_size())
    return tensor.view(wanted) if wanted else tensor


def same_bits(original: Tensor, other: Tensor) -> bool:
    if original.shape != other.shape or original.dtype != other.dtype:
        return False
    # A pinned copy is on the host only for lack of memory, and the GPU compares it many times as fast.
    device = other.device if original.device != other.device and original.is_pinned() else original.device
    return all(
        torch.equal(*(bits(each.detach()[piece].to(device).resolve_conj().resolve_neg()) for each in (original, other)))
        for piece in pieces(original.shape)
    )


def _distinct(value: Any) -> dict[int, Tensor]:
    return {id(tensor): tensor for tensor in tensors(value)}


def _items(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, tuple | list):
        return enumerate(value)
    if isinstance(value, dict):
        return value.items()
    if type(value) in _PLAIN or isinstance(value, _OPAQUE):
        return ()
    if dataclasses.is_dataclass(value) and not hasattr(value, "__dict__"):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return getattr(value, "__dict__", {}).items()


def storage_id(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
