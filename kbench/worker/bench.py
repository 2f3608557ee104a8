"""One impl on one case: make a call's inputs, make the call, and judge what comes back."""

import contextlib
import hashlib
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kbench.analysis.summary import worst_accuracy
from kbench.protocol import Rejected
from kbench.records.schema import Accuracy, Case, Finding
from kbench.units import size_text
from kbench.worker.definition import Answer, Data
from kbench.worker.devices import Lap
from kbench.worker.judge import Verdict, judge
from kbench.worker.rig import Rig

# The harness's inputs, the impl's copy of them and the reference's float64 copy, in units of the declared bytes.
_FOOTPRINT = 4
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_GLIMPSE_ELEMENTS = 1024
_WARM_UP_CALLS = 2
_LATE_WORK_S = 0.05
_LATE_THREAD_S = 2.0

_Hook = Callable[[], None] | None
Watcher = contextlib.AbstractContextManager[Any] | None


@dataclass(frozen=True)
class Draw:
    """A set of inputs that the impl never sees; it gets copies."""

    data: Data
    exact: bool = False


@dataclass(frozen=True)
class Call:
    """A finished call. `early` is its output as it stood when the timer stopped."""

    number: int
    draw: Draw
    data: Data
    returned: Any
    early: tuple[Tensor, Tensor] | None
    lap: Lap
    fill: float


class Bench:
    def __init__(self, rig: Rig, case: Case) -> None:
        self.rig, self.case, self.device = rig, case, rig.device
        self.work_bytes, self.work_flops = rig.op.work(case)
        self.calls = 0
        self.findings: dict[str, Finding] = {}
        self._accuracies: list[Accuracy] = []
        self._verdicts: dict[int, Verdict] = {}
        self._draws = 0
        self._constant = [index for index, name in enumerate(rig.op.inputs) if name in rig.method.constant]
        # Exact inputs are exact only together, and a constant input may not be replaced.
        self.has_exact_inputs = rig.op.has_exact_inputs and not self._constant
        self._fixed: dict[int, Tensor] = {}
        self._fixed_copies: dict[int, Tensor] = {}
        free, needed = self.device.free_bytes(), _FOOTPRINT * (self.work_bytes or 0)
        if free is not None and needed > free:
            raise Rejected("oom", f"checking this case takes at least {size_text(needed)}; {size_text(free)} is free")

    def take_accuracy(self) -> Accuracy:
        """The worst of the calls since this was last asked."""
        accuracies, self._accuracies = self._accuracies, []
        return worst_accuracy(accuracies)

    def require_support(self) -> None:
        if self.rig.supports:
            with self.rig.pulse.in_impl(), self.rig.guard.impl_state():
                supported = self.rig.supports(dict(self.case))
            if not supported:
                raise Rejected("skipped", "its supports_case() declines this case")

    def rehearse(self) -> None:
        draw = self.draw()
        data, answer = self.hand_out(draw), self.answer(draw)
        self.device.flush()
        with self.device.own_memory():
            output = answer.values.to(answer.dtype)
            self._changed_inputs(draw, data)
            _same_bits(_glimpse(output), _glimpse(output))
            judge(output, answer)

    def warm_up(self) -> Call:
        """The first calls compile, tune and grow the allocator's pool. Gives the last of them."""
        for _ in range(_WARM_UP_CALLS):
            call = self.plain_call(self.draw())
            self.accept(call)
        return call

    def draw(self, *, exact: bool = False) -> Draw:
        """Inputs with values that no call has had, but for those that the method keeps constant."""
        self._draws += 1
        with self.device.own_memory():
            data = self._generate(f"{self.rig.process} {self._draws}", exact=exact)
            if self._constant and not self._fixed:
                source = self._generate("constant", exact=False)
                self._fixed = {index: source[index] for index in self._constant}
        return Draw(tuple(self._fixed.get(index, item) for index, item in enumerate(data)), exact)

    def hand_out(self, draw: Draw, fill: float | None = None) -> Data:
        """The impl's copy of the inputs, and an output buffer that is wrong in every element."""
        with self.device.own_memory():
            copies = []
            for index, item in enumerate(draw.data[:-1]):
                if item is not self._fixed.get(index):
                    copies.append(item.to(self.device.target, copy=True))
                    continue
                if index not in self._fixed_copies:
                    self._fixed_copies[index] = item.to(self.device.target, copy=True)
                copies.append(self._fixed_copies[index])
            buffer = torch.full_like(draw.data[-1], self._poison(draw) if fill is None else fill)
            return (*copies, buffer.to(self.device.target))

    def rewrite(self, data: Data, draw: Draw) -> None:
        """Put other values into tensors that were handed out already."""
        for index, (tensor, values) in enumerate(zip(data[:-1], draw.data, strict=False)):
            if index not in self._constant:
                with torch.no_grad():
                    tensor.copy_(values)

    def call(self, draw: Draw, data: Data, before: _Hook = None, after: _Hook = None, around: Watcher = None) -> Call:
        """Call the impl between the timer's marks, with `around` just outside them, and the hooks outside that."""
        fill = self._poison(draw)
        self.calls += 1
        kernel, device = self.rig.kernel, self.device
        with self.rig.pulse.in_impl():
            with self.rig.guard.impl_state():
                if before:
                    before()
                with around or contextlib.nullcontext():
                    returned, lap = device.lap(lambda: kernel(data))
                if after:
                    after()
                early = self._snapshot(returned)
            device.synchronize()
        return Call(self.calls, draw, data, returned, early, lap, fill)

    def plain_call(self, draw: Draw, data: Data | None = None) -> Call:
        data = data or self.hand_out(draw)
        self.device.synchronize()
        return self.call(draw, data)

    def answer(self, draw: Draw) -> Answer:
        # Always after the call: until then the right answer is nowhere in memory.
        with self.device.own_memory():
            return self.rig.op.answer(draw.data, exact=draw.exact)

    def verdict(self, call: Call) -> Verdict:
        # Judged once, since a later call may reuse the output's memory.
        if call.number not in self._verdicts:
            self._verdicts[call.number] = self._judge(call)
        return self._verdicts[call.number]

    def _judge(self, call: Call) -> Verdict:
        returned = call.returned
        if not isinstance(returned, Tensor):
            return Verdict(f"returned {'None' if returned is None else type(returned).__name__}, not a tensor")
        if type(returned) not in (Tensor, torch.nn.Parameter):
            name = type(returned).__name__
            raise Rejected("invalid", f"returned {name}, a Tensor subclass, which can put off its work past the timer")
        if call.early is None:
            kind = "dense" if returned.layout == torch.strided else "sparse"
            return Verdict(f"returned a {kind} tensor on {returned.device}, not a dense one on {self.device.target}")
        with self.device.own_memory():
            if changed := self._changed_inputs(call.draw, call.data):
                return Verdict(f"overwrote its input {' and '.join(changed)}")
            self._require_finished(call)
            verdict = judge(call.early[1].to(self.device.home), self.answer(call.draw), call.fill)
        return verdict

    def accept(self, call: Call, role: str = "") -> None:
        """Count a right call, or reject the impl with the cause."""
        verdict = self.verdict(call)
        if verdict.problem:
            cause = self._diagnose(call)
            role += " (on inputs that involve no rounding)" if call.draw.exact else ""
            raise Rejected("wrong", f"call {call.number}{role}: {verdict.problem}.{cause}", verdict.accuracy)
        assert verdict.accuracy
        self._accuracies.append(verdict.accuracy)
        self.findings.update({finding.code: finding for finding in verdict.findings})

    def _diagnose(self, call: Call) -> str:
        if call.early is None:
            return ""
        if call.number == self.calls:
            self._wait_for_late_work(call)
        earlier = f" The {call.number - 1} before it passed." if call.number > 2 else ""
        earlier = " The first call passed." if call.number == 2 else earlier
        try:
            on_zeros, on_poison = (
                not self.verdict(self.plain_call(call.draw, self.hand_out(call.draw, fill))).problem
                for fill in (0, call.fill)
            )
        except Exception:  # The wrong answer stands, whatever the impl does when it is asked again.
            return earlier
        if on_zeros and not on_poison:
            return " It is right when the output buffer starts as zeros, so it depends on the buffer's old contents."
        return earlier + (" A later call on the same inputs was right." if on_poison else "")

    def _wait_for_late_work(self, call: Call) -> None:
        """A thread that is still at work leaves an output that only looks wrong."""
        patience_s = _LATE_THREAD_S if threading.active_count() > 1 else _LATE_WORK_S
        for _ in range(round(patience_s / _LATE_WORK_S)):
            time.sleep(_LATE_WORK_S)
            with self.rig.pulse.in_impl():
                self.device.synchronize()
            with self.device.own_memory():
                self._require_finished(call)

    def _require_finished(self, call: Call) -> None:
        assert call.early
        final = call.returned.detach()
        if not (_same_bits(call.early[0], _glimpse(final)) and _same_bits(call.early[1], final)):
            raise Rejected(
                "invalid",
                f"call {call.number}: the output changed after the timer had stopped, so the work runs on a stream "
                "or thread that the call does not wait for. Join it before returning: "
                "torch.cuda.current_stream().wait_stream(side).",
            )

    def _snapshot(self, returned: Any) -> tuple[Tensor, Tensor] | None:
        plain = type(returned) in (Tensor, torch.nn.Parameter)
        if not plain or returned.device != self.device.target or returned.layout != torch.strided:
            return None
        with self.device.own_memory():
            output = torch._C.TensorBase.detach(returned)
            if self.device.home != self.device.target:
                output = output.cpu()
            # A copy of a large output could trail a late writer all the way. The glimpse is over at once.
            return _glimpse(output), torch._C.TensorBase.clone(output)

    def _changed_inputs(self, draw: Draw, data: Data) -> list[str]:
        pairs = zip(self.rig.op.inputs, draw.data, data, strict=False)
        return [name for name, old, new in pairs if name not in self.rig.op.in_place and not _same_bits(old, new)]

    def _generate(self, label: str, *, exact: bool) -> Data:
        key = hashlib.sha256(f"{self.rig.seed} {self.rig.op.name} {self.case} {label}".encode()).digest()
        rng = torch.Generator(self.device.home).manual_seed(int.from_bytes(key[:8]) >> 1)
        return self.rig.op.generate(self.case, rng, exact=exact)

    def _poison(self, draw: Draw) -> float:
        dtype = draw.data[-1].dtype
        if dtype == torch.bool:
            return bool(self.calls % 2)
        # NaN spreads through sums but is ignored by min and max, so it takes turns with a large number.
        if dtype.is_floating_point:
            return 2.0 ** math.floor(math.log2(torch.finfo(dtype).max) / 2) if self.calls % 2 else math.nan
        return torch.iinfo(dtype).max // 3


def _glimpse(output: Tensor) -> Tensor:
    base: Any = torch._C.TensorBase
    flat = base.reshape(output, -1)
    step = len(flat) // _GLIMPSE_ELEMENTS | 1
    sample: Tensor = base.clone(flat[(len(flat) - 1) % step :: step])
    return sample


def _same_bits(original: Tensor, other: Tensor) -> bool:
    if original.shape != other.shape or original.dtype != other.dtype:
        return False
    bits = _BITS.get(original.element_size(), original.dtype)
    return torch.equal(original.view(bits), other.detach().to(original.device).view(bits))
