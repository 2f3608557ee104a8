"""Count a function's calls by their signatures, and choose the calls to store."""

import functools
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch

from kbench.records.capture import ALIKE, MAX_CASES, SLOTS, Constant, Example, Hidden, Request, Skipped, distance
from kbench.text import encodable, first_line
from kbench.worker.capture.binding import Bind
from kbench.worker.capture.constants import Watch
from kbench.worker.capture.describe import Unstorable
from kbench.worker.capture.examples import Call, Started, described
from kbench.worker.capture.keys import key_of
from kbench.worker.capture.spool import Spool
from kbench.worker.capture.values import Store, peak

# Once there are enough for the cases, a signature is stored only if it is far from all that are. What counts as far
# grows with their number, so that a narrow range of sizes is covered as well as a wide one.
_FAR_FOR_EACH, _FAR = 0.002, 0.1
_MOST_EXAMPLES, _MOST_CAUSES = SLOTS // 2, 20
# An argument that is new in every call, such as a seed, must not fill the memory.
_MOST_KEYS = 100_000
# A model's first layer has no outliers yet. So these later calls of a signature are looked at too, and one takes the
# stored call's place if its largest value is this many times further out.
_LOOKED_AT, _FURTHER_OUT = (2, 4, 8, 16, 32, 64), 1.5

_Finish = Callable[[Any], None]


@dataclass
class _Signature:
    slot: int
    elements: int = 0
    calls: int = 0
    # Of the call that is stored for it, if one is.
    peak: float | None = None

    @property
    def wants_next_call(self) -> bool:
        return self.peak is not None and self.calls + 1 in _LOOKED_AT


class _Thread(threading.local):
    # The recorder's own torch calls are not the script's, and a recursive call is part of the outer one.
    recording = False
    inside: tuple["Recorder", ...] = ()


_THREAD, _LOCK = _Thread(), threading.Lock()


class Recorder:
    def __init__(self, spool: Spool, request: Request) -> None:
        self._spool, self._store = spool, Store(spool.folder, request.max_bytes)
        self._process = os.getpid()
        # With the names of the call's arguments. Several keys may have one signature, as a model's layers do.
        self._by_key: dict[Hashable, tuple[_Signature, tuple[str, ...]]] = {}
        self._signatures: dict[Hashable, _Signature] = {}
        self._families: dict[Hashable, dict[int, Example]] = {}
        self._causes: dict[str, int] = {}
        self._watches: dict[str, Watch] = {}
        self._hidden: set[str] = set()

    def call(self, function: Callable[..., Any], bind: Bind, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if _THREAD.recording or self in _THREAD.inside or os.getpid() != self._process:
            return function(*args, **kwargs)
        finish = self._guarded(self._before, bind, args, kwargs)
        _THREAD.inside += (self,)
        try:
            result = function(*args, **kwargs)
        finally:
            _THREAD.inside = _THREAD.inside[:-1]
        # Only now, since a call that raises is no benchmark.
        if finish:
            self._guarded(finish, result)
        return result

    def hidden(self, by: Literal["compile", "graph"]) -> None:
        if by not in self._hidden:
            self._hidden.add(by)
            self._spool.write(Hidden(by))

    def _guarded(self, step: Callable[..., _Finish | None], *args: Any) -> _Finish | None:
        """Nothing that goes wrong here may reach the script."""
        with _LOCK:
            _THREAD.recording = True
            try:
                return step(*args)
            except Exception as error:
                self._spool.count(self._slot_of(f"recording raised {type(error).__name__}: {first_line(error)}"))
                return None
            finally:
                _THREAD.recording = False

    def _before(self, bind: Bind, args: Sequence[Any], kwargs: dict[str, Any]) -> _Finish | None:
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            self.hidden("graph")
            return None
        values = (*args, *kwargs.values())
        key = (key_of(values), *kwargs, torch.is_grad_enabled(), torch._C._is_any_autocast_enabled())
        signature, names = self._by_key.get(key, (None, ()))
        if signature and not signature.wants_next_call:
            self._see(zip(names, values, strict=False))
            return lambda _: self._count(signature)
        if len(self._by_key) > _MOST_KEYS:
            self._by_key.clear()
            self._signatures.clear()
        try:
            return self._look_at(key, described(bind(args, kwargs)))
        except Unstorable as cause:
            return functools.partial(self._skip, key, str(cause))

    def _look_at(self, key: Hashable, call: Call) -> _Finish:
        self._see(call.bound.values.items())
        whole = (call.family, *call.description.numbers)
        known = self._signatures.get(whole)

        def count(signature: _Signature) -> None:
            self._signatures[whole], self._by_key[key] = signature, (signature, call.bound.passed)
            self._count(signature)

        if known is None and (slot := self._near_slot(call)) is not None:
            return lambda _: count(_Signature(slot, call.elements))
        if known and not known.wants_next_call:
            return lambda _: count(known)
        if not known and self._spool.slots >= _MOST_EXAMPLES:
            raise Unstorable(f"they differ from {_MOST_EXAMPLES} earlier calls in more than sizes and numbers")
        new_peak = peak(call.description.tensors)
        if known and new_peak <= _FURTHER_OUT * (known.peak or 0):
            return lambda _: count(known)
        started = Started(call, self._store)

        def finish(result: Any) -> None:
            signature = known or _Signature(self._spool.new_slot(), call.elements)
            try:
                self._keep(call, started.example(result, signature.slot, self._family_number(call)))
            except Unstorable as cause:
                return self._skip(key, str(cause), result)
            signature.peak = new_peak
            count(signature)

        return finish

    def _keep(self, call: Call, example: Example) -> None:
        self._spool.write(example)
        self._families[call.family][example.slot] = example
        for name in {name for name, _ in call.tensors} - self._watches.keys():
            own = [each for owner, each in call.tensors if owner == name]
            self._watches[name] = Watch(call.bound.values[name], own, in_place=name in example.in_place)

    def _family_number(self, call: Call) -> int:
        self._families.setdefault(call.family, {})
        return list(self._families).index(call.family)

    def _near_slot(self, call: Call) -> int | None:
        examples = self._families.get(call.family)
        if not examples or self._spool.slots - len(self._causes) < MAX_CASES:
            return None
        gap, slot = min((distance(each.numbers, call.description.numbers), each.slot) for each in examples.values())
        far = min(max(ALIKE, _FAR_FOR_EACH * len(examples)), _FAR)
        return slot if gap < far or self._spool.slots >= _MOST_EXAMPLES // 2 else None

    def _count(self, signature: _Signature) -> None:
        self._spool.count(signature.slot, signature.elements, new_signature=not signature.calls)
        signature.calls += 1

    def _skip(self, key: Hashable, cause: str, _: object) -> None:
        self._by_key[key] = (signature := _Signature(self._slot_of(cause))), ()
        self._count(signature)

    def _see(self, arguments: Iterable[tuple[str, Any]]) -> None:
        for name, value in arguments:
            if (watch := self._watches.get(name)) and not watch.ended:
                before = watch.holds
                watch.see(value)
                if watch.holds != before:
                    self._spool.write(Constant(name, watch.holds))

    def _slot_of(self, cause: str) -> int:
        cause = encodable(cause)
        cause = cause if cause in self._causes or len(self._causes) < _MOST_CAUSES else "there were other obstacles"
        if cause not in self._causes:
            self._causes[cause] = self._spool.new_slot()
            self._spool.write(Skipped(self._causes[cause], cause))
        return self._causes[cause]
