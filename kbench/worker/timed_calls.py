"""An impl's timed calls. Each has new inputs, and each one's output is checked."""

import functools
import math
import statistics
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kbench.devices.interface import Timing
from kbench.numerics import nested
from kbench.problems.interface import Draw
from kbench.records.failure import Rejected
from kbench.records.schema import Method
from kbench.timing.interface import Call, Setup
from kbench.timing.methods import timing_method
from kbench.timing.sampler import Sampler, Samples, block_us_for
from kbench.timing.warm_up import warm_up
from kbench.units import size_text, time_text
from kbench.worker import low_memory
from kbench.worker.batches import Batches
from kbench.worker.case_runner import Around, CaseRunner, FinishedCall
from kbench.worker.compilers import tuned_configs

_EXACT_EVERY = 10
_EARLY_SLOWDOWN = 4
_BATCH_BYTES = 256 << 20


class ImplCall:
    def __init__(self, runner: CaseRunner, draw: Draw, role: str, around: Around = None) -> None:
        self._runner, self._draw, self._role, self._around = runner, draw, role, around
        self._data = runner.copy_for_impl(draw)
        # Exact inputs are not the op's usual ones.
        self.gives_sample = not draw.exact
        self._staged: Callable[[], Any] | None = None
        # For a warm cache it comes after the call on other values.
        if runner.impl.method.cache != "warm":
            self._stage()

    def prepare_warm_up(self) -> Callable[[], None]:
        """A call on other values brings in the impl's code and tables; then the inputs are read."""
        runner, other = self._runner, self._runner.draw()
        other_data = runner.copy_for_impl(other)

        def warm_up() -> None:
            runner.plain_call(other, other_data)
            self._stage()
            runner.read_into_cache(self._data)

        return warm_up

    def prepare_other_call(self) -> Callable[[], Timing]:
        runner = self._runner
        waiting = [runner.copy_for_impl(runner.draw())]

        def other_call() -> Timing:
            # Its result is held until the device is done.
            _returned, timing = runner.device.time(functools.partial(runner.caller.whole, waiting.pop()))
            runner.constants.restore()
            runner.device.synchronize()
            return timing

        return other_call

    def run(self, before: Callable[[], None]) -> Timing:
        self._finished = self._runner.call(self._draw, self._data, before, None, self._around, self._staged)
        self._data, self._staged = (), None  # The reference may need their room.
        return self._finished.timing

    def check(self) -> None:
        self._runner.accept(self._finished, self._role)

    def _stage(self) -> None:
        self._staged = self._runner.stage(self._draw, self._data)


class ImplTimer:
    def __init__(self, runner: CaseRunner, early_calls: int = 0, *, warms_up: bool = True) -> None:
        self._runner, self._calls = runner, 0
        runner.require_support()
        call = runner.warm_up()
        block_us = max(block_us_for(call.timing.host_us), low_memory.BLOCK_US * runner.device.low_memory)
        self._sampler = Sampler(runner.device, runner.impl.method, block_us)
        self._moved_bytes, timing = _moved_bytes(runner, call), call.timing
        unchecked_calls = _unchecked_calls(runner, call)
        method = timing_method(runner.impl.method)
        self._batches = method.batching and Batches(runner, method.batching, f" (in a {method.label})", call)
        del call  # A large case has no room for the tensors of two calls.
        if warms_up and not runner.device.low_memory:
            warm_up(unchecked_calls, timing, early_calls)
        self._tuning = tuned_configs(runner.impl.folder)

    def take(self, count: int | None, most: int | None = None) -> Samples:
        samples = self._sampler.take(self._new_call, count, most)
        self._require_possible(statistics.median(samples.process.samples_us))
        samples.findings = [*self._runner.all_findings(), *samples.findings]
        samples.process.tuning, samples.accuracy = self._tuning, self._runner.take_accuracy()
        return samples

    def _new_call(self) -> Call:
        # Exact inputs come among the timed calls too, so that a kernel cannot be careful only while it is checked.
        # A first batch gives no sample anyway.
        exact = self._runner.has_exact_inputs and self._calls % _EXACT_EVERY == (0 if self._batches else 2)
        self._calls += 1
        if self._batches:
            return self._batches.renew(exact=exact)
        return ImplCall(self._runner, self._runner.draw(exact=exact), " (timed)")

    def _require_possible(self, median_us: float) -> None:
        floor_us = self._moved_bytes / (self._runner.device.peak_bytes_per_us or math.inf)
        if median_us < floor_us:
            raise Rejected(
                "invalid",
                f"took {time_text(median_us)}, but moving {size_text(self._moved_bytes)} from a cold cache takes at "
                f"least {time_text(floor_us)} on this device. Part of the work escaped the timer, or the op's work() "
                "declares too many bytes.",
            )


def warm_up_early(runner: CaseRunner) -> int:
    """While other workers are busy too. Gives the number of calls, which the timer need not make again."""
    runner.require_support()
    call = runner.warm_up()
    calls, timing = _unchecked_calls(runner, call), call.timing
    del call
    return 0 if runner.device.low_memory else warm_up(calls, timing, slowdown=_EARLY_SLOWDOWN)


def call_for_profiler(runner: CaseRunner, role: str, block_us: float, around: Around) -> Timing:
    """It is staged and checked as a timed call is, but gives no sample."""
    call, method = ImplCall(runner, runner.draw(), role, around), runner.impl.method
    timing = timing_method(method).sample(lambda: call, Setup(runner.device, method.cache, block_us))
    call.check()
    return timing


def _unchecked_calls(runner: CaseRunner, like: FinishedCall) -> Callable[[int], None]:
    """Gives a function that calls the impl on new inputs and waits, with no flush, snapshot or reference."""
    impl, at_once = runner.impl, _BATCH_BYTES // (1 + nested.size_bytes(like.data)) + 1

    # The clock decides how many of these calls there are, so they draw from a series of their own. The timed calls
    # then get the same inputs whenever a command is repeated.
    @functools.cache
    def source() -> CaseRunner:
        return CaseRunner(replace(impl, method=Method(), process=-1 - impl.process), runner.case)

    def batch(count: int) -> None:
        with runner.device.harness_memory():
            inputs = [runner.copy_for_impl(source().draw()) for _ in range(count)]
        runner.device.synchronize()
        with impl.guard.impl_state():
            while inputs:
                data = inputs.pop(0)
                runner.constants.restore()
                with impl.watchdog.in_impl():
                    # Held until the device is done, since work on another stream may still be writing to it.
                    _returned = runner.device.time(functools.partial(runner.caller.whole, data))
                    runner.device.synchronize()

    def calls(count: int) -> None:
        for made in range(0, count, at_once):
            batch(min(at_once, count - made))

    return calls


def _moved_bytes(runner: CaseRunner, call: FinishedCall) -> int:
    """The bytes that must cross the memory bus within the call."""
    method = runner.impl.method
    if method.cache == "warm" or runner.work_bytes is None or runner.work_varies or runner.mode.has_untimed_part:
        return 0
    constant = nested.size_bytes(runner.constants.values)
    # The last writes can still be in the cache when the call ends, and a backward pass finds there what was just read.
    cached = min(nested.size_bytes(call.outcome), runner.device.cache_bytes)
    cached += runner.device.cache_bytes if call.outcome.gradients else 0
    return max(0, runner.work_bytes - constant - cached)
