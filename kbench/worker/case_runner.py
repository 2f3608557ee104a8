"""One impl on one case: make a call's inputs, make the call, and judge what comes back."""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from kbench.devices.interface import Timing
from kbench.numerics import nested
from kbench.numerics.compare import as_real
from kbench.numerics.outcome import Answer, CheckResult, Fill, Outcome
from kbench.problems.errors import problem_error
from kbench.problems.interface import Data, Draw, Generate
from kbench.records.failure import Rejected
from kbench.records.results import worst_accuracy
from kbench.records.schema import Accuracy, Case, Finding
from kbench.units import size_text
from kbench.worker import low_memory
from kbench.worker.compilers import compile_findings
from kbench.worker.constants import Constants
from kbench.worker.diagnosis import diagnose
from kbench.worker.guard.buffers import filled, layout_of, poison
from kbench.worker.guard.guard_bytes import GuardBytes
from kbench.worker.loaded_impl import LoadedImpl
from kbench.worker.modes.table import MODE_BY_NAME
from kbench.worker.snapshot import Snapshot, no_snapshot_reason, take_snapshot

# The harness's inputs, the impl's copy of them and the reference's float64 copy, in units of the declared bytes.
_HOST_FOOTPRINT = 4
# Workers warm up side by side, so larger inputs would leave them no room.
WARM_UP_BYTES = 512 << 20

_Hook = Callable[[], None] | None
Around = contextlib.AbstractContextManager[Any] | None


@dataclass
class FinishedCall:
    number: int
    draw: Draw
    data: Data
    outcome: Outcome
    snapshot: Snapshot | None
    timing: Timing
    fill: Fill

    def require_finished(self) -> None:
        assert self.snapshot
        if not self.snapshot.still_holds():
            raise Rejected(
                "invalid",
                f"call {self.number}: the output changed after the timer had stopped, so the work runs on a stream "
                "or thread that the call does not wait for. Join it before returning: "
                "torch.cuda.current_stream().wait_stream(side).",
            )

    def leave_device(self) -> None:
        """Keep only the copies that are on the host."""
        assert self.snapshot
        self.data, self.outcome = self.draw.data, self.snapshot.outcome
        self.snapshot = Snapshot(self.outcome, [], [])


class CaseRunner:
    def __init__(self, impl: LoadedImpl, case: Case, earlier_draws: int = 0) -> None:
        self.impl, self.case, self.device = impl, case, impl.device
        self.calls = 0
        self.findings = {low_memory.LOW_MEMORY.code: low_memory.LOW_MEMORY} if self.device.low_memory else {}
        self.impl_raised = False
        self._accuracies: list[Accuracy] = []
        self._judged: dict[int, CheckResult] = {}
        self.draws = earlier_draws
        self.guard_bytes = GuardBytes()
        self._names = impl.problem.source.inputs
        self.constants = Constants(impl.problem.source, impl.method.constant, self.device)
        self.mode = MODE_BY_NAME[impl.mode]
        self.caller = self.mode.caller(impl.problem, impl.kernel)
        self._may_change = {*impl.problem.source.in_place, *({*self.caller.scratch} - {*self.constants.names})}
        # Exact inputs are exact only together, and a constant input may not be replaced.
        self.has_exact_inputs = impl.problem.has_exact_inputs and not self.constants.names
        self.work_bytes, self.work_flops, self.work_varies = impl.problem.work(
            case, impl.mode, lambda number: self.inputs(self.changed_draw(f"work {number}", lambda _: {}).data)
        )
        free, needed = self.device.free_bytes(), _HOST_FOOTPRINT * (self.work_bytes or 0)
        self.free_bytes = free
        # A GPU refuses an allocation that is too large, where Linux grants it and kills the worker later.
        if not self.device.has_streams and free is not None and needed > free:
            message = f"checking this case takes at least {size_text(needed)}; {size_text(free)} is free"
            raise Rejected("oom", message, too_large=True)

    def take_accuracy(self) -> Accuracy:
        """The worst of the calls since this was last asked."""
        accuracies, self._accuracies = self._accuracies, []
        return worst_accuracy(accuracies)

    def all_findings(self) -> list[Finding]:
        return [*self.findings.values(), *compile_findings(expected=self.impl.is_compiled_reference)]

    def require_support(self) -> None:
        if self.impl.supports:
            with self.impl.watchdog.in_impl(), self.impl.guard.impl_state():
                supported = self.impl.supports(self.impl.problem.arguments(self.case))
            if not supported:
                raise Rejected("skipped", "its supports_case() declines this case")

    def warm_up_harness(self) -> int:
        """Gives the size of a call's inputs."""
        draw = self.draw()
        if (size := nested.size_bytes(draw.data)) > WARM_UP_BYTES:
            return size
        data, answer = self.copy_for_impl(draw), self.answer(draw)
        self.device.flush()
        with self.device.harness_memory():
            self._changed_inputs(draw, data)
            if ideal := answer.ideal():
                if snapshot := take_snapshot(ideal, self.device):
                    snapshot.still_holds()
                answer.judge(ideal, explain=False)
        return size

    def warm_up(self) -> FinishedCall:
        """The first calls compile, tune and grow the allocator's pool. Gives the last of them."""
        # One call's tensors go before the next one's are made, here and elsewhere: a large case has no room for both.
        self.accept(self.plain_call(self.draw()))
        call = self.plain_call(self.draw())
        self.accept(call)
        return call

    def draw(self, *, exact: bool = False) -> Draw:
        """Inputs with values that no call has had, but for those that the method keeps constant."""
        self.draws += 1
        with self.device.harness_memory():
            return self._with_constants(self._generate(f"{self.impl.process} {self.draws}", exact=exact))

    def captured_draw(self) -> Draw:
        with self.device.harness_memory():
            return self._with_constants(self._generate("captured", generate=self.impl.problem.captured))

    def changed_draw(self, label: str, change: Callable[[dict[str, Any]], dict[str, Any]]) -> Draw:
        """The same for the same label, whatever was drawn before. `change` gets the inputs that are not constant."""
        with self.device.harness_memory():
            return self._with_constants(self._generate(label, change=change))

    def inputs(self, data: Data) -> dict[str, Any]:
        return dict(zip(self._names, data, strict=False))

    def varying(self, data: Data) -> dict[str, Any]:
        return {name: value for name, value in self.inputs(data).items() if name not in self.constants.names}

    def copy_for_impl(self, draw: Draw, fill: Fill | None = None) -> Data:
        """The impl's copy of the inputs, and output buffers that are wrong in every element."""
        moves = {self.device.home: self.device.target} | draw.moves
        copy = functools.partial(nested.copied, moves=moves, allocate=self._allocate())
        with self.device.harness_memory():
            copies = self.constants.for_impl(copy) | copy(self.varying(draw.data))
        return (*(copies[name] for name in self._names), *self._buffers(draw, fill))

    def in_same_tensors(self, draw: Draw, data: Data) -> Data:
        """The draw's scalars and new buffers around the input tensors of `data`, unless their shapes differ."""
        wanted, present = draw.data[: len(self._names)], data[: len(self._names)]
        if not nested.same_layout(wanted, present):
            return self.copy_for_impl(draw)
        return (*nested.replaced(wanted, nested.tensors(present)), *self._buffers(draw, None))

    def rewrite(self, data: Data, draw: Draw, *, by_kernel: bool = False) -> None:
        """Put other values into tensors that were handed out already."""
        nested.overwrite(self.varying(data), self.varying(draw.data), by_kernel=by_kernel)

    def poison_buffers(self, data: Data) -> None:
        for buffer in data[len(self._names) :]:
            buffer.detach().fill_(self._poison()(buffer.dtype))

    def read_into_cache(self, data: Any) -> None:
        with self.device.harness_memory():
            for tensor in reversed(nested.tensors(data)):
                if tensor.numel():
                    as_real(nested.bits(tensor.detach())).max()

    @contextlib.contextmanager
    def in_impl(self) -> Iterator[None]:
        with self.impl.watchdog.in_impl(), self.impl.guard.impl_state():
            self.impl_raised = True
            yield
            self.impl_raised = False

    def stage(self, draw: Draw, data: Data) -> Callable[[], Any]:
        """Do all of a call that the mode does not time, and give the rest."""
        self.constants.restore()
        if not self.mode.has_untimed_part:
            return self.caller.staged(data)
        self.impl.problem.before_call(draw)
        with self.in_impl():
            staged = self.caller.staged(data)
            self.device.synchronize()
        return staged

    def call(
        self,
        draw: Draw,
        data: Data,
        before: _Hook = None,
        after: _Hook = None,
        around: Around = None,
        staged: Callable[[], Any] | None = None,
    ) -> FinishedCall:
        """Call the impl between the timer's events, with `around` just outside them and the hooks outside that."""
        if staged is None:
            self.constants.restore()
        self.impl.problem.before_call(draw)
        timed = staged or functools.partial(self.caller.whole, data)
        with self.impl.watchdog.in_impl():
            with self.impl.guard.impl_state():
                if before:
                    before()
                self.impl_raised = True
                with around or contextlib.nullcontext():
                    given, timing = self.device.time(timed)
                self.impl_raised = False
                if after:
                    after()
                call = self.finished(draw, data, self.caller.outcome(data, given), timing)
            self.device.synchronize()
        return call

    def finished(self, draw: Draw, data: Data, outcome: Outcome, timing: Timing) -> FinishedCall:
        snapshot, fill = take_snapshot(outcome, self.device), self._poison()
        self.calls += 1
        return FinishedCall(self.calls, draw, data, outcome, snapshot, timing, fill)

    def plain_call(self, draw: Draw, data: Data | None = None) -> FinishedCall:
        data = data or self.copy_for_impl(draw)
        self.device.synchronize()
        return self.call(draw, data)

    def answer(self, draw: Draw) -> Answer:
        # Always after the call: until then the right answer is nowhere in memory.
        with self.device.harness_memory():
            return self.impl.problem.answer(draw)

    def judge(self, call: FinishedCall) -> CheckResult:
        # Judged once, since a later call may reuse the output's memory.
        if call.number not in self._judged:
            self._judged[call.number] = self._judge(call)
        return self._judged[call.number]

    def _judge(self, call: FinishedCall) -> CheckResult:
        if call.snapshot is None:
            return CheckResult(no_snapshot_reason(call.outcome, self.device))
        with self.device.harness_memory():
            if changed := self._changed_inputs(call.draw, call.data):
                return CheckResult(f"overwrote its input {' and '.join(changed)}")
            if overrun := self.guard_bytes.overrun(self._described(call.data)):
                return CheckResult(overrun)
            call.require_finished()
        if self.device.low_memory:
            call.leave_device()
        fill = call.fill if len(call.data) > len(self._names) else None
        with self.device.harness_memory():
            return low_memory.judge_anywhere(self.impl.problem, call.draw, call.snapshot.outcome, fill)

    def accept(self, call: FinishedCall, role: str = "") -> None:
        """Count a right call, or reject the impl with the cause."""
        result = self.judge(call)
        if result.problem:
            cause = diagnose(self, call)
            role += " (on inputs that involve no rounding)" if call.draw.exact else ""
            raise Rejected("wrong", f"call {call.number}{role}: {result.problem}.{cause}", result.accuracy)
        assert result.accuracy
        self._accuracies.append(result.accuracy)
        self.findings.update({finding.code: finding for finding in result.findings})

    def _changed_inputs(self, draw: Draw, data: Data) -> list[str]:
        def unchanged(old: Any, new: Any) -> bool:
            return nested.same_layout(old, new) and all(map(nested.same_bits, nested.tensors(old), nested.tensors(new)))

        rows = zip(self._names, draw.data, data, strict=False)
        return [name for name, old, new in rows if name not in self._may_change and not unchanged(old, new)]

    def _buffers(self, draw: Draw, fill: Fill | None) -> Data:
        fill = fill or self._poison()
        with self.device.harness_memory():
            buffers = draw.data[len(self._names) :]
            return tuple(filled(each, fill(each.dtype), self.device, self._allocate()) for each in buffers)

    def _allocate(self) -> nested.Allocate | None:
        # compute-sanitizer watches the ends of an allocation itself, and would take guard bytes for part of it.
        return self.guard_bytes.allocate if self.guard_bytes.on and self.device.home == self.device.target else None

    def _described(self, data: Data) -> dict[str, torch.Tensor]:
        buffers = data[len(self._names) :]
        named = {f"its input {name}": value for name, value in self.inputs(data).items()}
        named |= {
            f"output buffer {index}" if buffers[1:] else "the output buffer": each for index, each in enumerate(buffers)
        }
        return nested.labelled_by_name(named)

    def _with_constants(self, draw: Draw) -> Draw:
        return self.constants.put_into(draw, functools.partial(self._generate, "constant"))

    def _generate(
        self,
        label: str,
        *,
        exact: bool = False,
        change: Callable[[Any], Any] = lambda _: {},
        generate: Generate | None = None,
    ) -> Draw:
        key = hashlib.sha256(f"{self.impl.seed} {self.impl.problem.source.name} {self.case} {label}".encode()).digest()
        seed = int.from_bytes(key[:8], "big") >> 1
        generate = generate or functools.partial(self.impl.problem.generate, exact=exact)
        data = generate(self.case, torch.Generator(self.device.home).manual_seed(seed))
        if any(each.layout != torch.strided for each in nested.tensors(data)):
            raise problem_error(
                self.impl.problem.source, "an input is a sparse tensor. Give its indices and its values instead"
            )
        # Not the inputs' seed: a dropout mask drawn from that would repeat their values.
        count, seed = len(self._names), int.from_bytes(key[8:12], "big")
        inputs = self.inputs(data) | change(self.varying(data))
        draw = Draw((*inputs.values(), *map(layout_of, data[count:])), self.case, seed, exact)
        return low_memory.draw_on_host(draw, count, self.device) if self.device.low_memory else draw

    def _poison(self) -> Fill:
        if self.impl.problem.source.zeroed_buffers:
            return lambda _: 0
        return functools.partial(poison, bool(self.calls % 2))
