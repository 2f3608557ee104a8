"""An op that is two callables of the caller's: one makes the inputs, and one is the reference."""

import copy
import types
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from kbench.devices.errors import is_machine_error
from kbench.errors import UserError
from kbench.numerics import nested
from kbench.numerics.dtypes import ReferenceCall, computable
from kbench.numerics.outcome import Outcome
from kbench.problems.callables.captured import Substituted, captured_by, counterparts, leaves, named_tensors
from kbench.problems.callables.inputs import Inputs
from kbench.problems.interface import Data, Draw, ImplFunction, Problem, seed_everything
from kbench.problems.kernelbench.parameters import differing_names, load_state, state_of
from kbench.problems.native.load import NativeProblem
from kbench.problems.op import OpSource
from kbench.records.schema import Case
from kbench.text import first_line

_IN_FLOAT64 = " It is also called with float64 tensors, so it has to be plain torch and not a kernel for one dtype."


@dataclass(frozen=True)
class Reference:
    function: Callable[..., Any]
    inputs: Inputs
    # The inputs that it changes.
    in_place: tuple[str, ...]
    captured: dict[str, Tensor]
    # Those of the captured ones that get gradients.
    trained: tuple[str, ...]
    # Other values for the captured ones, on a stress input.
    values: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    inputs: Inputs

    def __call__(self, data: Data) -> Any:
        return self.inputs.call(self.function, data)


def study(function: Callable[..., Any], inputs: Inputs, *, is_reference: bool) -> Reference:
    """A function that is no reference only shows which inputs it changes, and the shapes of its results."""
    call = Call(function, inputs)
    example = nested.mapped(inputs.draw(), lambda each: computable(each.detach()) if is_reference else each.detach())
    after = nested.copied(example)
    returned = call(after)
    rows = zip(inputs.names, example, after, strict=True)
    in_place = tuple(name for name, *pair in rows if not all(map(nested.same_bits, *map(nested.tensors, pair))))
    if not (nested.tensors(returned) or in_place):
        who = "the reference" if is_reference else "a function that is timed"
        raise UserError(f"{who} must return tensors or change an input, and returned {returned!r:.60}")
    if not is_reference:
        held = {name: each for name, each in named_tensors(function).items() if each.requires_grad}
        return Reference(function, inputs, in_place, held, tuple(held))
    captured = captured_by(function, lambda: call(after), after)
    trained = [name for name, each in captured.items() if each.requires_grad]
    if trained:
        # An autograd.Function gets the captured tensor itself, so its gradient would not reach the float64 copy.
        copies = {id(each): each.detach() for each in captured.values()}
        with torch.enable_grad(), Substituted(lambda each: copies.get(id(each), each)):
            returned = call(nested.copied(example))
        beyond = leaves(returned)
        trained = [name for name in trained if id(captured[name]) not in beyond]
    return Reference(function, inputs, in_place, captured, tuple(trained))


class CallableProblem(NativeProblem):
    """It is made for one impl, since the reference's parameters are matched with that one's."""

    def __init__(self, reference: Reference, impl: Callable[..., Any]) -> None:
        inputs, module = reference.inputs, types.ModuleType("callables")
        vars(module).update(generate=inputs.make, reference=reference.function)
        source = OpSource(
            name="",
            path=b"reference",
            inputs=inputs.names,
            in_place=reference.in_place,
            grad=inputs.grad,
            loader=__name__,
            foreign=False,
            runs_in_sets=False,
            modules=(),
            options=(),
        )
        super().__init__(source, module)
        self._studied, self._impl = reference, impl
        self._values = {name: each.detach() for name, each in reference.captured.items()} | reference.values

    def impl_call(self) -> ImplFunction:
        impl: Any = self._impl
        if self._studied.values:
            load_state(impl := copy.deepcopy(impl), self._studied.values)
        return Call(impl, self._studied.inputs)

    def generate(self, case: Case, rng: torch.Generator, *, exact: bool = False) -> Data:
        seed_everything(rng.initial_seed())
        # The mode decides what gets a gradient.
        data: Data = nested.mapped(self._studied.inputs.draw(), _without_gradient)
        return data

    def reference_call(self, draw: Draw) -> ReferenceCall:
        plain, captured = super().reference_call(draw), self._studied.captured

        def run(given: tuple[dict[str, Tensor], Data]) -> Outcome:
            copies = {id(captured[name]): each for name, each in given[0].items()}
            with Substituted(lambda each: copies.get(id(each), each)):
                return plain.run(given[1])

        return ReferenceCall((self._values, plain.inputs), run, draw.moves) if captured else plain

    def parameters(self) -> "CallableProblem":
        return self

    def shared(self) -> dict[str, Tensor]:
        """Only for a module that is known to use its parameters as they are when it is called."""
        impl, state = self._impl, state_of(self._studied.function)
        if not (isinstance(impl, nn.Module) and state and state.keys() == state_of(impl).keys()):
            return {}
        attributes = [each for module in impl.modules() for each in nested.other_values(vars(module))]
        derives = set(map(id, nested.tensors(impl))) - set(map(id, state_of(impl).values()))
        # A copy's closures and hooks would go on reading the original.
        if derives or any(getattr(each, "__closure__", None) for each in attributes) or differing_names(impl, state):
            return {}
        return {name: each for name, each in self._values.items() if name in state}

    def trained(self) -> dict[str, Tensor]:
        return {name: self._values[name] for name in self._studied.trained}

    def trained_in(self, kernel: ImplFunction) -> dict[str, Tensor]:
        assert isinstance(kernel, Call)
        originals = {name: self._studied.captured[name] for name in self._studied.trained}
        return counterparts(originals, self._values, kernel.function)

    def changed(self, values: dict[str, Tensor], *, training: bool) -> Problem:
        return CallableProblem(replace(self._studied, values=values), self._impl)

    def _call(self, function: str, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._studied.inputs.call(self._studied.function, args)
        except Exception as error:
            if is_machine_error(error):
                raise
            hint = _IN_FLOAT64 * any(each.dtype == torch.float64 for each in nested.tensors(args))
            raise UserError(f"the reference raised {type(error).__name__}: {first_line(error)}.{hint}") from error


def _without_gradient(tensor: Tensor) -> Tensor:
    return tensor.detach() if tensor.requires_grad else tensor
