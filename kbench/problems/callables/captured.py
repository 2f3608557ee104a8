"""The tensors that a callable holds and is not passed: a module's parameters, or a closure's variables."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from kbench.numerics import nested
from kbench.problems.kernelbench.parameters import state_of


class Substituted(TorchFunctionMode):
    """Has each torch call get `change` of its tensors. That reaches a closure's, as no copy of the callable would."""

    def __init__(self, change: Callable[[Tensor], Tensor], made: Callable[[Tensor], Any] = lambda each: each) -> None:
        super().__init__()
        self._change, self._made = change, made

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        named = {name: _mapped(each, self._change) for name, each in (kwargs or {}).items()}
        result = func(*_mapped(tuple(args), self._change), **named)
        _mapped(result, self._made)
        return result


def captured_by(function: Callable[..., Any], call: Callable[[], Any], inputs: Any) -> dict[str, Tensor]:
    """Those that `call` reads, which calls the function on `inputs`."""
    known, read = WeakIdKeyDictionary(dict.fromkeys(nested.tensors(inputs))), WeakIdKeyDictionary()

    def note(tensor: Tensor) -> Tensor:
        if tensor not in known and type(tensor) in (Tensor, nn.Parameter):
            read[tensor] = None
        return tensor

    with Substituted(note, known.setdefault):
        call()
    # What the call made in some other way has gone by now.
    names = {id(each): name for name, each in reversed(named_tensors(function).items())}
    plain = (each for each in list(read.keys()) if each.layout == torch.strided)
    return {names.get(id(each), f"captured tensor {number}"): each for number, each in enumerate(plain, 1)}


def named_tensors(function: Any) -> dict[str, Tensor]:
    """Those that can be found without calling it."""
    holders: dict[str, Any] = {"": getattr(function, "__self__", function)}
    if isinstance(function, functools.partial):
        holders = {"": function.func, "args": function.args, **function.keywords}
    with contextlib.suppress(TypeError, ValueError):
        variables = inspect.getclosurevars(function)
        holders |= {**variables.nonlocals, **variables.globals}
    found: dict[str, Tensor] = {}
    for name, value in holders.items():
        if isinstance(value, nn.Module):
            found |= {f"{name}.{key}".lstrip("."): each for key, each in state_of(value).items()}
        elif isinstance(value, Tensor | tuple | list | dict):
            found |= nested.labelled(value, name)
    return found


def counterparts(originals: Mapping[str, Tensor], values: Mapping[str, Tensor], function: Any) -> dict[str, Tensor]:
    """The function's tensor for each of the reference's. It is the same one, unless the function has an equal one."""
    own, found = named_tensors(function), dict(originals)
    shared, theirs = set(map(id, own.values())), set(map(id, originals.values()))
    free = {name: each for name, each in own.items() if each.requires_grad and id(each) not in theirs}
    for name in (name for name, each in originals.items() if id(each) not in shared):
        if equal := [key for key, each in free.items() if torch.equal(each, values[name].to(each))]:
            found[name] = free.pop(name if name in equal else equal[0])
    return found


def leaves(results: Any) -> set[int]:
    """The ids of the tensors that autograd would give these results' gradients to."""
    waiting, seen = [each.grad_fn for each in nested.tensors(results)], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += (earlier for earlier, _ in node.next_functions)
    return {id(node.variable) for node in seen if hasattr(node, "variable")}


def _mapped(value: Any, change: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, tuple | list):
        items = [_mapped(each, change) for each in value]
        return type(value)(items) if type(value) in (tuple, list) else value
    return value
