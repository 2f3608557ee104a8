"""A KernelBench problem: `Model` is the reference, and a solution's `ModelNew` is the impl."""

import copy
import functools
import math
import os
import types
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kbench.devices.errors import is_device_fault
from kbench.devices.interface import Device
from kbench.numerics import nested
from kbench.numerics.compare import as_real, errors
from kbench.numerics.dtypes import ReferenceCall
from kbench.numerics.outcome import Outcome
from kbench.numerics.reference import Reference
from kbench.numerics.scale import sample
from kbench.numerics.soundness import own_dtypes
from kbench.problems.errors import problem_code, problem_error
from kbench.problems.importer import import_file
from kbench.problems.interface import (
    Data,
    Draw,
    Generate,
    ImplFunction,
    Parameters,
    Problem,
    Work,
    Wrap,
    seed_everything,
)
from kbench.problems.kernelbench import parameters
from kbench.problems.kernelbench.answer import ModelAnswer, allclose_to
from kbench.problems.op import OpSource
from kbench.records.failure import Rejected
from kbench.records.schema import Case, Finding


def load(source: OpSource) -> Problem:
    return KernelBenchProblem(source)


@dataclass(frozen=True)
class _Solution:
    model: Any

    def __call__(self, data: Data) -> Any:
        return self.model(*data[0])


class KernelBenchProblem:
    has_exact_inputs = has_checker = False
    captured: Generate | None = None
    tolerance_factor = 1.0

    def __init__(self, source: OpSource) -> None:
        with problem_code(source):
            self._module = import_file(Path(os.fsdecode(source.path)), "kbench_op_problem")
        for name in ("Model", "get_inputs", "get_init_inputs"):
            if not callable(getattr(self._module, name, None)):
                raise problem_error(source, f"it has no {name}")
        self.source, self.modules = source, [self._module]
        self.notes: list[Finding] = []
        # Model's values that the solution is built with. Without any it draws its own, from the same seed.
        self._given: dict[str, Tensor] = {}
        self._training = True
        self._shared: set[str] = set()
        torch.set_grad_enabled(False)

    def import_impl(self, path: Path) -> types.ModuleType:
        if os.fsencode(path) == self.source.path:
            return self._module
        # KernelBench runs a solution in the problem's namespace, and many use its imports and its constants.
        names = {name: value for name, value in vars(self._module).items() if not name.startswith("__")}
        names.pop("ModelNew", None)
        return import_file(path, "kbench_impl", names)

    def open(self, device: Device, seed: int) -> None:
        self._seed, self._device = seed, device
        with problem_code(self.source), device.harness_memory():
            seed_everything(seed)
            self._init_inputs = self._module.get_init_inputs()
            self._model = self._construct(self._module.Model, device.home)

    def kernel(self, module: types.ModuleType, path: Path) -> ImplFunction:
        kind = getattr(module, "Model" if module is self._module else "ModelNew", None)
        if not callable(kind):
            raise Rejected("error", f"{path.name} has no class ModelNew")
        model = self._solution(kind, self._given)
        state = parameters.state_of(self._model)
        if not self._given and parameters.differing_names(model, state):
            # It may have drawn them in another order, or have changed them on purpose, as by folding in a scale.
            with_values = self._solution(kind, state)
            if self._distance(with_values) <= self._distance(model):
                model, self._given = with_values, state
        self._shared = self._names_to_share(model)
        return _Solution(model)

    def reference_kernel(self, wrap: Wrap) -> ImplFunction:
        model = self._solution(self._module.Model, self._given)
        self._shared = self._names_to_share(model)
        return _Solution(wrap(model))

    def before_call(self, draw: Draw) -> None:
        seed_everything(draw.seed)

    def positional(self, data: Data) -> Data:
        return tuple(data[0])

    def arguments(self, case: Case) -> dict[str, Any]:
        return {}

    def generate(self, case: Case, rng: torch.Generator, *, exact: bool = False) -> Data:
        seed_everything(rng.initial_seed())
        # Every call has new inputs, and on the CPU drawing gigabytes of them would take seconds each time.
        with problem_code(self.source), rng.device:
            return (nested.mapped(list(self._module.get_inputs()), lambda tensor: tensor.to(rng.device)),)

    def answer(self, draw: Draw) -> ModelAnswer:
        def reference(seed: int) -> Reference:
            return allclose_to(self._forward(seed, (self._model, nested.copied(draw.data[0], draw.moves))))

        return ModelAnswer(reference(draw.seed), reference, draw.seed, self.reference_call(draw))

    def reference_call(self, draw: Draw) -> ReferenceCall:
        return ReferenceCall((self._model, draw.data[0]), functools.partial(self._forward, draw.seed), draw.moves)

    def result_dtypes(self, draw: Draw, exact: Outcome, own: list[Tensor]) -> list[torch.dtype]:
        return own_dtypes(exact, own)

    def parameters(self) -> Parameters:
        return self

    def shared(self) -> dict[str, Tensor]:
        return {name: each for name, each in parameters.state_of(self._model).items() if name in self._shared}

    def trained(self) -> dict[str, Tensor]:
        return parameters.trained(self._model)

    def trained_in(self, kernel: ImplFunction) -> dict[str, Tensor]:
        # A worker that was prepared in advance has no solution yet.
        return parameters.counterparts(self.trained(), kernel.model) if isinstance(kernel, _Solution) else {}

    def changed(self, values: dict[str, Tensor], *, training: bool) -> Problem:
        other = copy.copy(self)
        with problem_code(self.source):
            other._model = self._construct(self._module.Model, self._device.home).train(training)
        parameters.load_state(other._model, values)
        other._given, other._training = self._given | values, training
        return other

    def work(self, case: Case, mode: str, inputs: Callable[[int], dict[str, Any]]) -> Work:
        return Work()

    def _construct(self, kind: Callable[..., Any], device: torch.device) -> Any:
        """Weights match through the seed alone, so they are drawn on the CPU, as KernelBench draws them."""
        arguments = nested.mapped(self._init_inputs, lambda tensor: tensor.to(device, copy=True))
        seed_everything(self._seed)
        model = kind(*arguments)
        return model.to(device) if isinstance(model, torch.nn.Module) else model

    def _forward(self, seed: int, model_and_inputs: tuple[Any, list[Any]]) -> Outcome:
        model, inputs = model_and_inputs
        seed_everything(seed)
        with problem_code(self.source):
            outcome = Outcome(model(*inputs))
        if not nested.tensors(outcome):
            raise problem_error(self.source, "Model returns no tensor")
        return outcome

    def _solution(self, kind: Callable[..., Any], values: dict[str, Tensor]) -> Any:
        build = functools.partial(self._construct, kind, self._device.target)
        model = parameters.built_with(values, kind, build) if values else build()
        if not self._training and isinstance(model, torch.nn.Module):
            model.eval()
        return model

    def _distance(self, solution: Any) -> float:
        """From Model's answer. This only chooses between two builds: each call of the chosen one is checked."""
        (inputs,) = self.generate({}, torch.Generator(self._device.home).manual_seed(self._seed))
        moves = {self._device.home: self._device.target}
        try:
            right, given = (
                [sample(as_real(each)).cpu() for each in nested.tensors(self._forward(self._seed, pair))]
                for pair in ((self._model, nested.copied(inputs)), (solution, nested.copied(inputs, moves)))
            )
            return sum(float(errors(*pair).sum()) for pair in zip(given, right, strict=True))
        except Exception as error:
            if is_device_fault(error):
                raise
            return math.inf

    def _names_to_share(self, solution: Any) -> set[str]:
        state = parameters.state_of(self._model)
        # It computes its values from Model's, and only it knows how.
        if not self._given and parameters.differing_names(solution, state):
            return set()
        shared, own = parameters.shared_names(solution, state), parameters.state_of(solution)
        matched = {id(own[name]) for name in shared}
        # Model's others may be among its other tensors, under other names. With none, it has left them out.
        return set(shared if any(id(each) not in matched for each in nested.tensors(solution)) else state)
