"""Call an impl on the stress inputs of one kind, where the reference has a sound answer for them."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from kbench.devices.errors import is_device_fault, is_out_of_memory
from kbench.errors import UserError
from kbench.numerics import nested
from kbench.numerics.compare import as_real, errors
from kbench.numerics.dtypes import OverflowingCasts
from kbench.numerics.outcome import Outcome
from kbench.numerics.reference import outputs
from kbench.numerics.scale import sample
from kbench.problems.interface import Draw, seed_everything
from kbench.records.failure import Rejected
from kbench.records.schema import Method
from kbench.worker.case_runner import CaseRunner
from kbench.worker.protocol import Stressed
from kbench.worker.stress import constants, layouts, non_finite, rounding, scales, signs
from kbench.worker.stress.inputs import Change, StressInput, Usual, applied, with_values
from kbench.worker.stress.verdict import Answered, confirmed

KINDS: dict[str, Callable[[Usual], Iterator[StressInput]]] = {
    "signs": signs.signs,
    "scales": scales.scales,
    "rounding": rounding.rounding,
    "constants": constants.constants,
    "parameters": constants.parameters,
    "eval": constants.evaluation,
    "strides": layouts.strides,
    "alignment": layouts.alignment,
    "nan": non_finite.nan,
    "inf": non_finite.inf,
}
_LIKENESS = 0.3


class _ReferenceFault(Exception):
    """The reference tripped an assertion on the GPU, as some do on values outside their range."""


@dataclass(frozen=True)
class _Prepared:
    change: Change
    runner: CaseRunner
    draw: Draw


def _drawn(runner: CaseRunner, *changes: Change) -> Draw:
    def changed(inputs: dict[str, Any]) -> dict[str, Any]:
        for change in changes:
            inputs = applied(change, runner.impl.seed, inputs)
        return inputs

    return runner.changed_draw(f"stress {changes[0].description}", changed)


class StressCheck:
    """It lasts from one kind to the next, so that the op's own inputs are looked at only once."""

    def __init__(self, runner: CaseRunner) -> None:
        self._runner, self._raised = runner, False

    def check(self, kind: str) -> Stressed:
        try:
            for changes in self._plans.get(kind, ()):
                prepared = next(filter(None, map(self._prepare, changes)), None)
                if prepared and (problem := self._problem(prepared)):
                    return Stressed(f"with {prepared.change.description}: {problem}")
                del prepared  # A large case has no room for two.
        except _ReferenceFault:
            return Stressed(raised=True)
        return Stressed(raised=self._raised)

    def warm_up(self, kinds: Iterable[str]) -> None:
        """Make the inputs and call nothing on them, which loads the kernels that it takes."""
        for changes in (each for kind in kinds for each in self._plans.get(kind, ())):
            for change in changes[:1]:
                _drawn(self._runner, change)

    @functools.cached_property
    def _plans(self) -> dict[str, list[list[Change]]]:
        """Those of every kind, after which the inputs need not be kept."""
        runner, impl = self._runner, self._runner.impl
        draw = runner.changed_draw("stress", dict)
        if (answer := self._sampled_answer(runner, draw)) is None:
            return {}
        self._has_inf = any(each.double().isinf().any() for each in answer)
        tensors, parameters = nested.labelled_by_name(runner.inputs(draw.data)), impl.problem.parameters()
        varying = {name: value for name, value in runner.inputs(draw.data).items() if name not in impl.method.constant}
        usual = Usual(nested.labelled_by_name(varying), answer, parameters.shared() if parameters else {})
        with runner.device.harness_memory():
            return {
                kind: list(map(list, plan(replace(usual, tensors=tensors) if kind == "constants" else usual)))
                for kind, plan in KINDS.items()
            }

    def _prepare(self, change: Change) -> _Prepared | None:
        runner = self._runner_for(change)
        if not runner:
            return None
        draw = _drawn(runner, change)
        answer = self._sampled_answer(runner, draw)
        if change.uniform and answer is not None:
            # A tensor that the reference never reads may be a buffer, which the impl may expect to be zeros.
            read = {name: each for name, each in change.values.items() if self._is_read(runner, change, name, answer)}
            if not read:
                return None
            if len(read) < len(change.values):
                change = replace(change, values=read)
                draw = _drawn(runner, change)
                answer = self._sampled_answer(runner, draw)
        if answer is None:
            return None
        values = [each.double() for each in answer]
        if change.finite and any(each.isnan().any() or (each.isinf().any() and not self._has_inf) for each in values):
            return None
        return _Prepared(change, runner, draw)

    def _is_read(self, runner: CaseRunner, change: Change, label: str, answer: list[Tensor]) -> bool:
        """Beside the other new values, since a weight of zeros hides all that it multiplies."""
        without = replace(change, values={name: each for name, each in change.values.items() if name != label})
        other = self._sampled_answer(runner, _drawn(runner, without))
        return other is None or not all(map(nested.same_bits, answer, other))

    def _runner_for(self, change: Change) -> CaseRunner | None:
        impl, case = self._runner.impl, self._runner.case
        if change.uniform:
            return CaseRunner(replace(impl, method=Method()), case)
        if not (change.parameters and (parameters := impl.problem.parameters()) and impl.build):
            return self._runner
        seed_everything(impl.seed)
        present = parameters.shared()
        values = {name: with_values(present[name], transform) for name, transform in change.parameters.items()}
        problem = parameters.changed(values, training=change.training)
        with self._refusals(), impl.watchdog.in_impl(), impl.guard.impl_state():
            return CaseRunner(replace(impl, problem=problem, kernel=impl.build(problem)), case)
        return None

    def _problem(self, prepared: _Prepared) -> str | None:
        runner, draw = prepared.runner, prepared.draw
        with self._refusals():
            with runner.guard_bytes.around_buffers():
                call = runner.plain_call(draw)
            verdict = runner.judge(call)
            # Without an accuracy it is not the values that are wrong.
            if not verdict.problem or not verdict.accuracy or not call.snapshot:
                return verdict.problem
            stressed = Answered(runner.impl.problem, draw, call.snapshot.outcome)
            del call
            if prepared.change.only_like and not self._is_like(prepared, stressed.outcome):
                return None
            usual = self._usual_outcome()
            with runner.device.harness_memory():
                return confirmed(prepared.change, stressed, usual, verdict.problem)
        return None

    def _is_like(self, prepared: _Prepared, outcome: Outcome) -> bool:
        runner, change = prepared.runner, prepared.change
        further = replace(change, values=change.only_like)
        draws = (prepared.draw, _drawn(runner, change, further))
        answers = [self._sampled_answer(runner, each) or [] for each in draws]
        given = [sample(as_real(each)) for each in outputs(outcome).values()]
        right, like = (
            sum(float(errors(ours.to(theirs.device), theirs).sum()) for ours, theirs in zip(given, each, strict=True))
            for each in answers
        )
        return like < _LIKENESS * right

    def _usual_outcome(self) -> Answered:
        call = self._runner.plain_call(self._runner.changed_draw("stress", dict))
        assert call.snapshot
        return Answered(self._runner.impl.problem, call.draw, call.snapshot.outcome)

    @contextlib.contextmanager
    def _refusals(self) -> Iterator[None]:
        """An impl that raises has refused the input, and has given no wrong answer. So has an op's own check."""
        try:
            yield
        except Exception as error:
            is_cheating = isinstance(error, Rejected) and error.failure.status == "invalid"
            if is_device_fault(error) or is_out_of_memory(error) or is_cheating:
                raise
            self._raised = True

    @staticmethod
    def _sampled_answer(runner: CaseRunner, draw: Draw) -> list[Tensor] | None:
        """In the inputs' own dtypes, if the reference takes them."""
        if not (call := runner.impl.problem.reference_call(draw)):
            return None
        try:
            with runner.device.harness_memory(), OverflowingCasts() as overflow:
                answer = [sample(as_real(each)).clone() for each in nested.tensors(call.own())]
            runner.device.synchronize()
        except (UserError, Rejected):
            return None
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            raise _ReferenceFault from None
        return None if overflow.seen else answer
