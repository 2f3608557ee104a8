"""Several calls of an impl that are timed as one sample. Each has inputs of its own, and each is checked."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch

from kbench.devices.errors import is_machine_error
from kbench.devices.interface import Timing
from kbench.numerics import nested
from kbench.numerics.outcome import Outcome
from kbench.problems.interface import Data, Draw
from kbench.records.failure import Rejected
from kbench.records.schema import Finding
from kbench.text import listed
from kbench.timing.interface import Batching, ReadyBatch
from kbench.timing.sampler import block_us_for
from kbench.worker.case_runner import CaseRunner, FinishedCall
from kbench.worker.failures import classify
from kbench.worker.snapshot import Snapshot

# Of the calls' inputs and results. kbench's own copies take twice as much again.
_MOST_BYTES = 1 << 30
# Beside this, what a sample costs beyond its calls is under 0.1%. A longer burst would reach the power cap.
_ENOUGH_US = 4000.0
# A constant input that is less of a call's bytes than this hardly shows in its time.
_NOTABLE_SHARE = 0.1


class Batches:
    """A `Call` for the sampling loop. A captured graph and its tensors last from one sample to the next."""

    gives_sample = False

    def __init__(self, runner: CaseRunner, batching: Batching, role: str, like: FinishedCall) -> None:
        self._runner, self._batching, self._role = runner, batching, role
        self._size = _batch_size(runner, batching, like)
        self._ready: ReadyBatch | None = None
        self._draws: list[Draw] = []
        self._data: list[Data] = []
        self._finished: list[FinishedCall] = []
        runner.findings |= {finding.code: finding for finding in _warm_constants(runner, like, self._size)}

    def renew(self, *, exact: bool) -> "Batches":
        """New values for every call. The first batch gives no sample: it loads the graph or grows the allocator."""
        runner, first = self._runner, self._ready is None
        self.gives_sample = not (first or exact)
        earlier, self._draws = self._draws, []
        with runner.device.harness_memory():
            self._draws = [runner.draw(exact=exact) for _ in range(self._size)]
        reuses = self._batching.captures and not first and all(map(partial(_fits, runner), earlier, self._draws))
        del earlier
        if not reuses:
            self._prepare()
        if self._batching.captures and not reuses and self.gives_sample:
            self._start()
            self._timed()
        self._start()
        return self

    def prepare_warm_up(self) -> Callable[[], None]:
        return partial(self._runner.read_into_cache, self._data)

    def run(self, before: Callable[[], None]) -> Timing:
        runner = self._runner
        given, timing = self._timed(before)
        outcomes = list(map(runner.caller.outcome, self._data, given))
        # Only the last call's changes to an input that all of them share can be seen.
        outcomes[:-1] = (_without(each, runner.constants.in_place) for each in outcomes[:-1])
        rows = zip(self._draws, self._data, outcomes, strict=True)
        with runner.device.harness_memory():
            self._finished = [runner.finished(*row, timing) for row in rows]
        runner.device.synchronize()
        return timing

    def check(self) -> None:
        runner, calls, self._finished = self._runner, self._finished, []
        overwritten = _overwritten(calls)
        runner.constants.restore()
        for index, call in enumerate(calls):
            judged = _after_the_earlier(runner, call) if runner.constants.in_place else call
            if index not in overwritten:
                self._accept(judged)

    def _prepare(self) -> None:
        runner = self._runner
        self._ready, self._data = None, []
        with runner.device.harness_memory():
            self._data = list(map(runner.copy_for_impl, self._draws))
        stages = [partial(runner.caller.staged, data) for data in self._data]
        if not self._batching.captures:
            self._ready = self._batching.prepare(runner.device, stages, lambda: None)
            return
        # Whatever the impl computes during the capture is then of no use to it.
        for tensor in nested.tensors([runner.varying(data) for data in self._data]):
            if tensor.device == runner.device.target:
                nested.bits(tensor.detach()).zero_()
        spare = runner.copy_for_impl(runner.draw())
        runner.constants.restore()
        runner.device.synchronize()
        try:
            with runner.in_impl():
                self._ready = self._batching.prepare(runner.device, stages, partial(runner.caller.whole, spare))
        except Exception as error:
            if isinstance(error, Rejected) or is_machine_error(error):
                raise
            message = f"cannot be captured in a CUDA graph: {classify(error).message}"
            raise Rejected("skipped", message, spoils_worker=True) from None
        runner.device.synchronize()

    def _start(self) -> None:
        assert self._ready
        runner = self._runner
        if self._batching.captures:
            for data, draw in zip(self._data, self._draws, strict=True):
                runner.rewrite(data, draw)
                runner.poison_buffers(data)
        runner.constants.restore()
        with runner.in_impl():
            self._ready.untimed()
            runner.device.synchronize()

    def _timed(self, before: Callable[[], None] = lambda: None) -> tuple[list[object], Timing]:
        assert self._ready
        with self._runner.in_impl():
            before()
            given, timing = self._ready.timed()
            self._runner.device.synchronize()
        return given, timing

    def _accept(self, call: FinishedCall) -> None:
        runner = self._runner
        verdict = runner.judge(call)
        if not verdict.problem or runner.constants.in_place:
            runner.accept(call, self._role)
            return
        runner.impl.problem.before_call(call.draw)
        seeded = _random_state()
        alone = runner.plain_call(call.draw)
        if runner.impl.problem.source.foreign and not all(map(torch.equal, seeded, _random_state())):
            raise Rejected(
                "skipped", "draws random numbers, and can be given the reference's seed only in single calls"
            )
        runner.accept(alone)
        cause = f"It is right in a single call on the same inputs. {self._batching.advice}"
        raise Rejected("wrong", f"call {call.number}{self._role}: {verdict.problem}. {cause}.", verdict.accuracy)


def _batch_size(runner: CaseRunner, batching: Batching, like: FinishedCall) -> int:
    if runner.device.low_memory:
        return 1
    room = runner.device.cache_bytes // 2 if runner.impl.method.cache == "warm" else _MOST_BYTES
    size, timing = min(batching.most_calls, room // (1 + _own_bytes(runner, like))), like.timing
    if batching.captures and size > 2:
        # Without the host's time, which differs from one process to the next.
        draw = runner.draw()
        call = runner.call(draw, runner.copy_for_impl(draw), partial(runner.device.block, block_us_for(timing.host_us)))
        runner.accept(call)
        timing = call.timing
    return max(1, min(size, max(2, math.ceil(_ENOUGH_US / max(timing.elapsed_us(), 1)))))


def _own_bytes(runner: CaseRunner, call: FinishedCall) -> int:
    return nested.size_bytes([runner.varying(call.data), _without(call.outcome, runner.constants.in_place)])


def _warm_constants(runner: CaseRunner, like: FinishedCall, size: int) -> list[Finding]:
    constant, own = nested.size_bytes(runner.constants.values), _own_bytes(runner, like)
    stays = constant + own < 2 * runner.device.cache_bytes and constant > _NOTABLE_SHARE * (constant + own)
    if not (stays and size > 1 and runner.impl.method.cache == "cold"):
        return []
    message = (
        f"the calls of a sample share {listed(list(runner.constants.values))}, so all but the first find that in the "
        "cache. If it would be cold in your program, do not make it constant, or use --method held."
    )
    return [Finding("warm-constant", message)]


def _fits(runner: CaseRunner, captured: Draw, new: Draw) -> bool:
    """A graph holds the shapes, and whatever the host read at capture."""
    old, now = runner.varying(captured.data), runner.varying(new.data)
    return (
        nested.same_layout(captured.data, new.data)
        and repr(nested.other_values(old)) == repr(nested.other_values(now))
        and all(new.moves.get(each.device, each.device) == runner.device.target for each in nested.tensors(now))
    )


def _without(outcome: Outcome, names: Sequence[str]) -> Outcome:
    return replace(outcome, updated={name: value for name, value in outcome.updated.items() if name not in names})


def _overwritten(calls: Sequence[FinishedCall]) -> set[int]:
    """The calls whose results lie where a later call's do. An impl may return the same tensor every time."""
    later: set[int] = set()
    found = set()
    for index, call in reversed(list(enumerate(calls))):
        places = {each.data_ptr() for each in nested.tensors(call.outcome) if each.numel()}
        found |= {index} if places & later else set()
        later |= places
    return found


def _after_the_earlier(runner: CaseRunner, call: FinishedCall) -> FinishedCall:
    """The call with the shared inputs as it found and left them, which repeating the calls one by one shows."""
    if call.snapshot is None:
        return call
    draw = runner.constants.as_they_are(call.draw)
    data = runner.copy_for_impl(draw)
    again = runner.call(draw, data, staged=runner.caller.staged(data))
    assert again.snapshot
    outcome = replace(call.snapshot.outcome, updated=again.snapshot.outcome.updated | call.snapshot.outcome.updated)
    return replace(call, draw=draw, snapshot=Snapshot(outcome, [], []))


def _random_state() -> list[torch.Tensor]:
    return [torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else ())]
