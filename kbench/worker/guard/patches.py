"""Find what an impl has replaced in any module or class, and swap it in and out."""

import builtins
import gc
import math
import re
import sys
import time
import types
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import is_
from typing import Any

import torch

from kbench.problems.importer import module_file

_ABSENT = object()
_TIMERS = re.compile(r"(_cuda_)?synchronize|Event|(_cuda)?_sleep|(perf_counter|monotonic|time)(_ns)?")
_TIMER_OWNERS = (torch._C, torch.cuda, torch.cuda.Stream, time)
_LIKELY = (torch, torch.Tensor, torch.fft, torch.linalg, torch.nn.functional, math, builtins, *_TIMER_OWNERS)
# torch.compile keeps its functions among the globals of the code that it compiles, and removes them on a reset.
_DYNAMO_GLOBALS = ("__compiled_fn_", "__resume_at_", "__gen_rand_values", "__warnings_warn_wrapper")
_IMMUTABLE_TYPE = 1 << 8
# There are thousands of namespaces, and a change in one has its whole group searched.
_GROUP_SIZE = 128
# Bound once, since they run while the impl's patches are in force.
_referents, _all, _map, _len = gc.get_referents, all, map, len


@dataclass(eq=False)
class _Watched:
    # A module or a class.
    owner: Any
    namespace: dict[Any, Any]
    originals: dict[Any, Any]
    # Its plain values count too, and not only its code. A library's may change for reasons of their own.
    whole: bool = False
    # Nothing honest replaces any of its functions or constants.
    sealed: bool = False


class _Group:
    """Namespaces that are compared all at once, since most often nothing in them has changed.

    One that has changed is compared by itself from then on. It may hold a patch or a counter, and differ at every call.
    """

    def __init__(self, members: list[_Watched]) -> None:
        self.apart: list[_Watched] = []
        self._remember(members)

    def changed(self, *, by_identity: bool = False) -> list[_Watched]:
        """Comparing by equality is several times as fast, but a replacement can claim to be equal."""
        if not (_same if by_identity else _equal)(_referents(*self._namespaces), self._values):
            self.apart += [each for each in self._together if _has_changed(each)]
            apart = {*self.apart}
            self._remember([each for each in self._together if each not in apart])
        return [each for each in self.apart if _has_changed(each)]

    def _remember(self, members: list[_Watched]) -> None:
        self._together, self._namespaces = members, [each.namespace for each in members]
        self._values = _referents(*self._namespaces)


class Patches:
    def __init__(self, problem: Sequence[types.ModuleType]) -> None:
        modules = {id(each): each for each in [*sys.modules.values(), *problem] if isinstance(each, types.ModuleType)}
        named = {name: each for each in modules.values() if isinstance(name := vars(each).get("__name__"), str)}
        # All of kbench, so that no part of the checker loses its protection by moving to another package.
        sealed = {name for name in named if name.startswith(("kbench.", "kbench_op_"))}
        sealed |= {each.__name__ for each in problem}
        whole = {name for name, each in named.items() if _is_users(each) or name.startswith("torch.nn.modules.")}
        whole -= {name for name in sealed if name.startswith("kbench.")}
        likely: list[_Watched] = []
        others: list[_Watched] = []
        known = set(map(id, (*_LIKELY, torch.cuda.Event)))
        for owner, home in [*((each, vars(each).get("__name__")) for each in modules.values()), *_classes()]:
            namespace = vars(owner) if id(owner) in modules else _referents(vars(owner))[0]
            if type(namespace) is dict and isinstance(home, str):
                watched = _Watched(owner, namespace, namespace.copy(), home in whole, home in sealed)
                watched.sealed |= owner is torch.cuda.Event
                (likely if watched.whole or watched.sealed or id(owner) in known else others).append(watched)
        hooks = [value for name, value in vars(torch.nn.modules.module).items() if name.startswith("_global_forward")]
        self._hooks = [(each, each.copy(), each.copy()) for each in hooks]
        self._whole = _Group([each for each in likely if each.whole])
        self._likely = _Group([each for each in likely if not each.whole])
        self._others = [_Group(others[at : at + _GROUP_SIZE]) for at in range(0, len(others), _GROUP_SIZE)]
        self._found: list[tuple[_Watched, str, Any, Any]] = []

    def __len__(self) -> int:
        return len(self._found)

    def apply(self) -> None:
        # The op may keep state of its own in its globals.
        for each in self._whole.changed():
            code = {name: value for name, value in each.originals.items() if _is_code(value)}
            each.originals = each.namespace | code
        for hooks, _, impls in self._hooks:
            _refill(hooks, impls)
        for watched, name, _, replacement in self._found:
            _assign(watched.owner, name, replacement)

    def undo(self, *, everywhere: bool) -> list[str]:
        """Gives the names of those that no honest impl makes."""
        groups = self._others if everywhere else []
        elsewhere = {each: group for group in groups for each in group.changed(by_identity=True)}
        changed = self._whole.changed(by_identity=everywhere) + self._likely.changed(by_identity=everywhere)
        changed += elsewhere
        found = [(each, *patch) for each in changed for patch in _patches_in(each)]
        for watched, name, original, _ in found:
            _assign(watched.owner, name, original)
        self._found = found
        for hooks, originals, impls in self._hooks:
            _refill(impls, hooks)
            _refill(hooks, originals)
        for each in changed:
            each.originals = each.namespace.copy()
        for each, group in elsewhere.items():
            if any(each is watched for watched, *_ in found):
                group.apart.remove(each)
                self._likely.apart.append(each)
        return [f"{each.owner.__name__}.{name}" for each, name, original, _ in found if _tampers(each, name, original)]


def _has_changed(watched: _Watched) -> bool:
    return not _same([*watched.namespace.values()], [*watched.originals.values()])


def _patches_in(watched: _Watched) -> Iterable[tuple[str, Any, Any]]:
    for name in [*(watched.originals | watched.namespace)]:
        original, present = watched.originals.get(name, _ABSENT), watched.namespace.get(name, _ABSENT)
        if original is not present and isinstance(name, str) and _matters(watched, name, original, present):
            yield name, original, present


def _matters(watched: _Watched, name: str, original: Any, present: Any) -> bool:
    if name.startswith(_DYNAMO_GLOBALS):
        return False
    if original is _ABSENT and isinstance(watched.owner, types.ModuleType):
        return name in vars(builtins) and not name.startswith("_") and not isinstance(present, types.ModuleType)
    if watched.whole and not name.startswith("__"):
        return True
    # A new name in a class hides one that it inherits. Most of Tensor's methods are inherited from C.
    return _is_code(present if original is _ABSENT else original) or _is_constant(watched, name, original)


def _tampers(watched: _Watched, name: str, original: Any) -> bool:
    if watched.sealed:
        return callable(original) or _is_constant(watched, name, original)
    return callable(original) and bool(_TIMERS.fullmatch(name)) and any(watched.owner is each for each in _TIMER_OWNERS)


def _is_constant(watched: _Watched, name: str, value: Any) -> bool:
    return (watched.sealed and name.isupper() and type(value) in (int, float)) or watched.owner is math


def _is_code(value: Any) -> bool:
    # By its type, since asking a lazy module or a proxy for an attribute runs its code.
    kind = type(value)
    return callable(value) or issubclass(kind, types.ModuleType) or hasattr(kind, "__get__")


def _is_users(module: types.ModuleType) -> bool:
    file = module_file(module)
    return (
        bool(file) and "-packages/" not in file and not file.startswith((sys.prefix + "/lib", sys.base_prefix + "/lib"))
    )


def _classes() -> list[tuple[type, Any]]:
    """Each that can be changed, with its module's name."""
    found: dict[int, type] = {}
    waiting: list[type] = [object]
    while waiting:
        children: list[type] = type.__subclasses__(waiting.pop())
        new = {id(each): each for each in children if id(each) not in found}
        found |= new
        waiting += new.values()
    return [(each, vars(each).get("__module__")) for each in found.values() if not each.__flags__ & _IMMUTABLE_TYPE]


def _same(first: list[Any], second: list[Any]) -> bool:
    return _len(first) == _len(second) and _all(_map(is_, first, second))


def _equal(first: list[Any], second: list[Any]) -> bool:
    try:
        return first == second
    except Exception:  # Tensors and arrays have no plain answer.
        return False


def _refill(hooks: dict[Any, Any], contents: dict[Any, Any]) -> None:
    hooks.clear()
    hooks.update(contents)


def _assign(owner: Any, name: str, value: Any) -> None:
    # Past any __setattr__ of a lazy module or of a metaclass.
    kind: Any = types.ModuleType if isinstance(owner, types.ModuleType) else type
    if value is not _ABSENT:
        kind.__setattr__(owner, name, value)
    elif name in vars(owner):
        kind.__delattr__(owner, name)
