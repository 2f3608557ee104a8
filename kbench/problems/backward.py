"""A problem's backward pass as a problem: the upstream gradient is one more input, and each gradient an output."""

import contextlib
import types
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from kbench.devices.errors import is_machine_error
from kbench.devices.interface import Device
from kbench.errors import UserError, unknown
from kbench.numerics import nested, tolerance
from kbench.numerics.derived import DerivedAnswer, derived_answer
from kbench.numerics.dtypes import ReferenceCall, detached
from kbench.numerics.gradients import backward, can_have_gradient, gradient_edges, with_gradients, writable
from kbench.numerics.outcome import Answer, CheckResult, Fill, Outcome, all_passed
from kbench.numerics.precision import true_fp32
from kbench.numerics.reference import outputs
from kbench.numerics.soundness import sound_answer
from kbench.problems.errors import problem_code
from kbench.problems.interface import Data, Draw, Generate, ImplFunction, Parameters, Problem, Work, Wrap
from kbench.problems.op import input_of
from kbench.problems.typical import TypicalErrors
from kbench.records.failure import Rejected
from kbench.records.labels import case_text
from kbench.records.schema import Case
from kbench.text import first_line

# The name of the input, which no op's input can have.
UPSTREAM = "upstream gradient"


class BackwardProblem:
    def __init__(self, forward: Problem) -> None:
        self.forward, source = forward, forward.source
        self.source = msgspec.structs.replace(source, inputs=(*source.inputs, UPSTREAM))
        self.modules, self.has_checker = forward.modules, forward.has_checker
        self.has_exact_inputs = forward.has_exact_inputs
        self.captured: Generate | None = None
        if captured := forward.captured:
            self.captured = lambda case, rng: self._with_upstream(captured(case, rng), case, rng)
        self.tolerance_factor, self.notes = forward.tolerance_factor, forward.notes or [tolerance.DERIVED]
        self._parts = [each for each in source.grad if each not in source.inputs]
        self._partly = set(map(input_of, self._parts)) - set(source.grad)
        graded = {*source.grad, *self._partly}
        self.differentiable, self._count = [name for name in source.inputs if name in graded], len(source.inputs)
        self._results: dict[str, dict[str, Tensor]] = {}
        self._typical = TypicalErrors(self.generate, self._gradient_call)

    def import_impl(self, path: Path) -> types.ModuleType:
        return self.forward.import_impl(path)

    def open(self, device: Device, seed: int) -> None:
        self.forward.open(device, seed)

    def kernel(self, module: types.ModuleType, path: Path) -> ImplFunction:
        return self.forward.kernel(module, path)

    def reference_kernel(self, wrap: Wrap) -> ImplFunction:
        return self.forward.reference_kernel(wrap)

    def positional(self, data: Data) -> Data:
        return self.forward.positional(data)

    def arguments(self, case: Case) -> dict[str, Any]:
        return self.forward.arguments(case)

    def work(self, case: Case, mode: str, inputs: Callable[[int], dict[str, Any]]) -> Work:
        return self.forward.work(case, mode, inputs)

    def before_call(self, draw: Draw) -> None:
        self.forward.before_call(draw)

    def parameters(self) -> Parameters | None:
        parameters = self.forward.parameters()
        return parameters and _WithBackward(parameters)

    def parameters_of(self, kernel: ImplFunction) -> dict[str, Tensor]:
        parameters = self.forward.parameters()
        return parameters.trained_in(kernel) if parameters else {}

    def differentiable_in(self, data: Data) -> dict[str, Tensor]:
        named = {name: data[self.source.inputs.index(name)] for name in self.differentiable}
        found = {label: each for label, each in nested.labelled_by_name(named).items() if can_have_gradient(each)}
        for part in (part for part in self._parts if part not in found):
            raise Rejected("skipped", f"`grad` in cases.toml: {unknown('tensor', part, found)}")
        return {
            label: each for label, each in found.items() if label in self._parts or input_of(label) not in self._partly
        }

    @staticmethod
    def returns(upstream: dict[str, Tensor]) -> bool:
        """Whether a returned value has a gradient, and not only an input that is changed in place."""
        return any(name.startswith("result") for name in upstream)

    def generate(self, case: Case, rng: torch.Generator, *, exact: bool = False) -> Data:
        return self._with_upstream(self.forward.generate(case, rng, exact=exact), case, rng)

    def _with_upstream(self, data: Data, case: Case, rng: torch.Generator) -> Data:
        # The op may have drawn from torch's own generator, with the same seed as this one's.
        rng = torch.Generator(rng.device).manual_seed(rng.initial_seed() ^ 1)
        upstream = {
            name: torch.randn(each.shape, dtype=each.dtype, device=rng.device, generator=rng)
            for name, each in self._differentiable_results(Draw(data, case, 0)).items()
        }
        return (*data[: self._count], upstream, *data[self._count :])

    def answer(self, draw: Draw) -> Answer:
        call = self._gradient_call(draw)
        exact = call.exact()
        dtypes = [each.dtype for each in self._inputs(draw).values()]
        own, typicals = nested.tensors(call.own()), self._typical.of(draw.case, nested.tensors(exact))
        answer = derived_answer(call, exact, own, dtypes, typicals, factor=self.tolerance_factor)
        if not self.source.foreign:
            answer = replace(answer, reference=replace(answer.reference, near_miss=tolerance.NEAR_MISS))
        return _BothPasses(self.forward.answer(self._without_upstream(draw)), answer, draw.exact)

    def reference_call(self, draw: Draw) -> ReferenceCall:
        track, forward = self._tracking(self._without_upstream(draw))

        def run(given: tuple[Any, dict[str, Tensor]]) -> Outcome:
            # A foreign reference keeps torch's defaults, as it does in the forward pass.
            with torch.enable_grad(), contextlib.nullcontext() if self.source.foreign else true_fp32():
                arguments, inputs = track(given[0])
                edges, outcome = gradient_edges(inputs), forward.run(arguments)
                if any(each.shape != given[1].get(name, each).shape for name, each in outputs(outcome).items()):
                    raise Rejected("skipped", "a result's shape depends on the values, so no upstream gradient fits it")
                with problem_code(self.source):
                    found = backward(outcome, given[1], edges)
            return replace(with_gradients(detached(outcome), found, inputs), missing=())

        return ReferenceCall((forward.inputs, draw.data[self._count]), run, draw.moves)

    def result_dtypes(self, draw: Draw, exact: Outcome, own: list[Tensor]) -> list[torch.dtype]:
        results = replace(exact, gradients={})
        first = self.forward.result_dtypes(self._without_upstream(draw), results, own[: len(outputs(results))])
        return [*first, *(each.dtype for each in self._inputs(draw).values())]

    def _without_upstream(self, draw: Draw) -> Draw:
        return replace(draw, data=(*draw.data[: self._count], *draw.data[self._count + 1 :]))

    def _inputs(self, draw: Draw) -> dict[str, Tensor]:
        """All that gets a gradient, as the reference is given it."""
        parameters = self.forward.parameters()
        return self.differentiable_in(draw.data) | (parameters.trained() if parameters else {})

    def _gradient_call(self, draw: Draw) -> ReferenceCall:
        call = self.reference_call(draw)
        return replace(call, run=lambda given: Outcome(None, gradients=call.run(given).gradients))

    def _tracking(self, draw: Draw) -> tuple[Callable[[Any], tuple[Any, dict[str, Tensor]]], ReferenceCall]:
        """The forward pass's reference, and a function that has autograd follow a copy of its inputs."""
        if not (call := self.forward.reference_call(draw)):
            raise Rejected("skipped", "the problem has no reference that autograd could differentiate")
        wanted, originals = self._inputs(draw), list(map(id, nested.tensors(call.inputs)))

        def track(copy: Any) -> tuple[Any, dict[str, Tensor]]:
            # By the originals, since a weight that is tied to another is one tensor there and may be two here.
            copies = dict(zip(originals, nested.tensors(copy), strict=True))
            copies |= {id(each): writable(copies[id(each)]) for each in wanted.values()}
            inputs = {name: copies[id(each)] for name, each in wanted.items()}
            return nested.replaced(copy, (copies[key] for key in originals)), inputs

        return track, call

    def _differentiable_results(self, draw: Draw) -> dict[str, Tensor]:
        """As meta tensors. Only the first draw of a shape has to run the reference for them."""
        sizes = [each for each in nested.other_values(draw.data) if isinstance(each, int)]
        key = f"{case_text(draw.case)} {sizes} {[each.shape for each in nested.tensors(draw.data)]}"
        if key not in self._results:
            try:
                self._results[key] = self._try_reference(draw)
            except (UserError, RuntimeError) as error:
                if is_machine_error(error):
                    raise
                raise Rejected("skipped", f"autograd cannot differentiate the reference: {first_line(error)}") from None
        return self._results[key]

    def _try_reference(self, draw: Draw) -> dict[str, Tensor]:
        track, call = self._tracking(draw)
        if self.source.foreign and not sound_answer(call):
            cause = "the reference gives other results in float64, as it does with dropout, so no gradient is known"
            raise Rejected("skipped", cause)
        with torch.enable_grad():
            arguments, inputs = track(call.own_inputs())
            edges, outcome = gradient_edges(inputs), call.run(arguments)
        dtypes = self.forward.result_dtypes(draw, outcome, nested.tensors(outcome))
        results = {
            name: torch.empty(each.shape, dtype=dtype, device="meta")
            for (name, each), dtype in zip(outputs(outcome).items(), dtypes, strict=True)
            if each.requires_grad
        }
        results = {name: each for name, each in results.items() if can_have_gradient(each)}
        if not results:
            raise Rejected("skipped", "no result of the reference has a gradient with respect to an input")
        backward(outcome, {name: torch.ones_like(outputs(outcome)[name]) for name in results}, edges)
        return results


@dataclass(frozen=True)
class _WithBackward:
    forward: Parameters

    def shared(self) -> dict[str, Tensor]:
        return self.forward.shared()

    def trained(self) -> dict[str, Tensor]:
        return self.forward.trained()

    def trained_in(self, kernel: ImplFunction) -> dict[str, Tensor]:
        return self.forward.trained_in(kernel)

    def changed(self, values: dict[str, Tensor], *, training: bool) -> Problem:
        return BackwardProblem(self.forward.changed(values, training=training))


@dataclass(frozen=True)
class _BothPasses:
    """The results are judged as in the forward pass alone. An op's own tolerance says nothing of its gradients."""

    forward: Answer
    gradients: DerivedAnswer
    # Inputs that involve no rounding are made for the results. They are full of ties, where a gradient is a choice.
    results_only: bool

    def ideal(self) -> Outcome | None:
        results = self.forward.ideal()
        return results and replace(detached(results), gradients=self.gradients.ideal().gradients)

    def judge(self, outcome: Outcome, fill: Fill | None = None, *, explain: bool = True) -> CheckResult:
        verdicts = []
        if outcome.has_forward:
            verdicts.append(self.forward.judge(Outcome(outcome.returned, outcome.updated), fill, explain=explain))
            if verdicts[0].problem or self.results_only:
                return verdicts[0]
        verdicts.append(self.gradients.judge(replace(outcome, returned=None, updated={}), explain=explain))
        return verdicts[-1] if verdicts[-1].problem else all_passed(verdicts)
