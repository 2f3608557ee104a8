"""A KernelBench problem: `Model` is the reference, and a solution's `ModelNew` is the impl."""

import os
import types
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kbench.devices.interface import Device
from kbench.numerics import nested
from kbench.numerics.compare import Expected
from kbench.numerics.outcome import CheckResult, Fill, Outcome
from kbench.numerics.precision import true_fp32
from kbench.numerics.reference import Reference
from kbench.problems.errors import problem_code, problem_error
from kbench.problems.importer import import_file
from kbench.problems.interface import Data, Draw, ImplFunction, Problem, seed_everything
from kbench.problems.op import OpSource
from kbench.records.failure import Rejected
from kbench.records.schema import Case, Finding

_TOLERANCE = 1e-4
_HALF_TOLERANCE = 1e-2
_TF32_REFERENCE = Finding(
    "tf32-reference",
    "is right against Model in true fp32. By default Model runs cuDNN in TF32, whose error is above KernelBench's "
    "tolerance, so KernelBench itself would reject this solution.",
)
_RANDOM = (
    ". Model's own answer is random, as with dropout. Both calls start from one seed, so only a solution that draws "
    "the same numbers from torch can match it"
)


def load(source: OpSource) -> Problem:
    return KernelBenchProblem(source)


class KernelBenchProblem:
    has_exact_inputs = False

    def __init__(self, source: OpSource) -> None:
        with problem_code(source):
            self._module = import_file(Path(os.fsdecode(source.path)), "kbench_op_problem")
        for name in ("Model", "get_inputs", "get_init_inputs"):
            if not callable(getattr(self._module, name, None)):
                raise problem_error(source, f"it has no {name}")
        self.source, self.modules = source, [self._module]
        self.notes: list[Finding] = []
        torch.set_grad_enabled(False)

    def import_impl(self, path: Path) -> types.ModuleType:
        if os.fsencode(path) == self.source.path:
            return self._module
        # KernelBench runs a solution in the problem's namespace, and many use its imports and its constants.
        names = {name: value for name, value in vars(self._module).items() if not name.startswith("__")}
        names.pop("ModelNew", None)
        return import_file(path, "kbench_impl", names)

    def open(self, device: Device, seed: int) -> None:
        self._seed, self._target = seed, device.target
        with problem_code(self.source), device.harness_memory():
            seed_everything(seed)
            self._init_inputs = self._module.get_init_inputs()
            self._model = self._construct(self._module.Model, device.home)

    def kernel(self, module: types.ModuleType, path: Path) -> ImplFunction:
        kind = getattr(module, "Model" if module is self._module else "ModelNew", None)
        if not callable(kind):
            raise Rejected("error", f"{path.name} has no class ModelNew")
        model = self._construct(kind, self._target)
        return lambda data: model(*data[0])

    def before_call(self, draw: Draw) -> None:
        seed_everything(draw.seed)

    def arguments(self, case: Case) -> dict[str, Any]:
        return {}

    def generate(self, case: Case, rng: torch.Generator, *, exact: bool = False) -> Data:
        seed_everything(rng.initial_seed())
        # Every call has new inputs, and on the CPU drawing gigabytes of them would take seconds each time.
        with problem_code(self.source), rng.device:
            return (nested.mapped(list(self._module.get_inputs()), lambda tensor: tensor.to(rng.device)),)

    def answer(self, draw: Draw) -> "_ModelAnswer":
        def reference(seed: int) -> Reference:
            inputs = nested.copied(draw.data[0], draw.moves)
            seed_everything(seed)
            with problem_code(self.source):
                outcome = Outcome(self._model(*inputs))
            if not nested.tensors(outcome):
                raise problem_error(self.source, "Model returns no tensor")
            return Reference(outcome, list(map(_expected, nested.tensors(outcome))))

        return _ModelAnswer(reference(draw.seed), reference, draw.seed)

    def work(self, case: Case) -> tuple[int | None, int | None]:
        return None, None

    def _construct(self, kind: Callable[..., Any], device: torch.device) -> Any:
        """Weights match through the seed alone, so they are drawn on the CPU, as KernelBench draws them."""
        arguments = nested.mapped(self._init_inputs, lambda tensor: tensor.to(device, copy=True))
        seed_everything(self._seed)
        model = kind(*arguments)
        return model.to(device) if isinstance(model, torch.nn.Module) else model


@dataclass(frozen=True)
class _ModelAnswer:
    reference: Reference
    again: Callable[[int], Reference]
    seed: int

    def ideal(self) -> Outcome:
        return self.reference.ideal()

    def judge(self, outcome: Outcome, fill: Fill | None = None, *, explain: bool = True) -> CheckResult:
        verdict = self.reference.judge(outcome, explain=explain)
        # Without an accuracy it is the shape or the type that is wrong.
        if not (verdict.problem and verdict.accuracy and explain):
            return verdict
        try:
            return self._explained(outcome, verdict)
        except torch.OutOfMemoryError:
            return verdict  # It is KernelBench's own.

    def _explained(self, outcome: Outcome, verdict: CheckResult) -> CheckResult:
        assert verdict.problem
        with true_fp32():
            closer = self.again(self.seed).judge(outcome, explain=False)
        if not closer.problem:
            return replace(closer, findings=(*closer.findings, _TF32_REFERENCE))
        if self.reference.judge(self.again(self.seed + 1).exact, explain=False).problem:
            return replace(verdict, problem=verdict.problem + _RANDOM)
        return verdict


def _expected(values: Tensor) -> Expected:
    tolerance = _HALF_TOLERANCE if values.element_size() <= 2 else _TOLERANCE
    tolerance *= values.is_floating_point() or values.is_complex()
    return Expected(values, tolerance, values.dtype, tolerance)
