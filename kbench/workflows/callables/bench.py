"""Check several callables in the caller's own process, and time them by turns."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from kbench.devices.errors import is_device_fault
from kbench.devices.interface import Device
from kbench.errors import UserError
from kbench.numerics.outcome import CheckResult, Fill, Outcome
from kbench.problems.callables.inputs import Inputs
from kbench.problems.callables.problem import Reference, study
from kbench.problems.stress_kinds import DEFAULT_STRESS
from kbench.records import store
from kbench.records.failure import Rejected
from kbench.records.schema import BENCH, SCHEMA, Accuracy, Method, Result, Run, Settings
from kbench.stats.samples import median_standard_error
from kbench.text import Notice
from kbench.timing.methods import METHODS, samples_per_turn, stored_name
from kbench.timing.sampler import Samples
from kbench.timing.summary import add_samples, joined_samples
from kbench.worker.case_runner import CaseRunner
from kbench.worker.compilers import COMPILE_CODES
from kbench.worker.failures import failure_of
from kbench.worker.timed_calls import ImplTimer
from kbench.workflows.callables.check import Function, checked, loaded, name_of, other_parameters
from kbench.workflows.callables.device import callers_device, environment_of
from kbench.workflows.callables.state import with_callers_state_kept

_FEWEST_ROUNDS, _MOST_ROUNDS = 4, 24
_BUDGET_PER_FUNCTION_S = 0.5
# Another process would differ by more than this.
_PRECISION = 0.002


@dataclass
class _Entry:
    result: Result
    timer: ImplTimer | None = None
    turns: list[Samples] = field(default_factory=list)


class _Anything:
    """The answer where there is no reference."""

    def judge(self, outcome: Outcome, fill: Fill | None = None, *, explain: bool = True) -> CheckResult:
        return CheckResult(None, Accuracy(0, None, None, None))

    def ideal(self) -> None:
        return None


def bench_callables(
    functions: Mapping[str, Function],
    make: Callable[[], Any],
    reference: Function | None,
    method_name: str,
    mode: str,
    notice: Notice,
) -> Run:
    seed, started, op = torch.initial_seed(), store.now(), name_of(reference, BENCH)
    with (
        with_callers_state_kept(make, next(iter(functions.values())) if reference is None else reference) as inputs,
        callers_device(inputs.device, notice, timing=True) as device,
    ):
        if METHODS[method_name].needs_gpu and not device.has_streams:
            raise UserError(f"the method {method_name} needs a GPU, and the inputs are on the CPU")
        method = Method(stored_name(method_name, on_gpu=device.has_streams))
        studied = None if reference is None else study(reference, inputs, is_reference=True)
        entries = [
            _Entry(Result(op=op, impl=name, case={}, status="pass", method=method, mode=mode)) for name in functions
        ]
        for entry, function in zip(entries, functions.values(), strict=True):
            with _as_its_failure(entry):
                entry.timer = _prepared(entry.result, function, studied, inputs, device, seed)
            if entry.result.status == "wrong":
                entry.result.message = f"{entry.result.message}{other_parameters(function, reference)}"
        _take_turns(entries, samples_per_turn(method))
        results = [_finished(entry, is_checked=studied is not None) for entry in entries]
        # Their tensors go before the memory pool that they are in.
        entries.clear()
    return Run(
        schema=SCHEMA,
        id=store.new_id(),
        complete=True,
        kind=BENCH,
        started=started,
        finished=store.now(),
        settings=Settings(seed=seed, processes=1, stress=DEFAULT_STRESS if studied else "off"),
        environment=environment_of(inputs.device),
        baselines={op: next(iter(functions))},
        results=results,
    )


def _prepared(
    result: Result, function: Function, reference: Reference | None, inputs: Inputs, device: Device, seed: int
) -> ImplTimer:
    assert result.method
    impl = loaded(
        function, reference or study(function, inputs, is_reference=False), device, result.method, result.mode, seed
    )
    runner = CaseRunner(impl, {})
    if reference:
        found = checked(runner, DEFAULT_STRESS)
        result.findings, result.accuracy = found.findings, found.accuracy
        result.first_call_s, result.peak_memory_bytes = found.first_call_s, found.peak_memory_bytes
    else:
        vars(impl.problem)["answer"] = lambda _: _Anything()
    return ImplTimer(runner)


def _take_turns(entries: list[_Entry], count: int) -> None:
    """The order is reversed each round, so that a steady change in the machine's speed falls on all alike."""
    deadline = time.monotonic() + _BUDGET_PER_FUNCTION_S * len(entries)
    for number in range(1, _MOST_ROUNDS + 1):
        for entry in entries[:: 1 if number % 2 else -1]:
            with _as_its_failure(entry):
                entry.turns += [entry.timer.take(count)] if entry.timer else []
        errors = (
            median_standard_error(joined_samples(each.turns).process.samples_us) for each in entries if each.timer
        )
        if number >= _FEWEST_ROUNDS and (time.monotonic() > deadline or max(errors, default=0) < _PRECISION):
            return


@contextlib.contextmanager
def _as_its_failure(entry: _Entry) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # After a fault this process cannot use the GPU again.
        if isinstance(error, UserError) or is_device_fault(error):
            raise
        failure, result = error.failure if isinstance(error, Rejected) else failure_of(error), entry.result
        result.status, result.message, result.accuracy = failure.status, failure.message, failure.accuracy
        entry.timer = None


def _finished(entry: _Entry, *, is_checked: bool) -> Result:
    result = entry.result
    if entry.timer:
        add_samples(result, [joined_samples(entry.turns)], own_processes=1)
    if entry.timer and not is_checked:
        result.message, result.accuracy = "timed, but not checked", None
    # torch.compile counts these for the whole process.
    result.findings = [each for each in result.findings if each.code not in COMPILE_CODES]
    return result
