"""A GPU MODE problem: its own generator and its own checker."""

import contextlib
import importlib
import json
import os
import types
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from kbench.devices.errors import is_machine_error
from kbench.devices.interface import Device
from kbench.numerics import nested
from kbench.numerics.dtypes import ReferenceCall
from kbench.numerics.outcome import CheckResult, Fill, Outcome
from kbench.numerics.soundness import own_dtypes, sound_answer
from kbench.problems.errors import located_error, problem_code, problem_error
from kbench.problems.importer import import_file, provide_modules
from kbench.problems.interface import (
    Data,
    Draw,
    Generate,
    ImplFunction,
    Problem,
    Work,
    Wrap,
    custom_kernel,
    seed_everything,
)
from kbench.problems.nearer import closer_than_reference
from kbench.problems.op import OpSource
from kbench.records.failure import Rejected
from kbench.records.schema import Accuracy, Case, Finding

# As small as the seeds in task.yml. The generator of `sort` adds its seed to the values.
_SEEDS = 100_000
_MAX_MESSAGE = 600


def load(source: OpSource) -> Problem:
    return GpuModeProblem(source)


class GpuModeProblem:
    has_exact_inputs, has_checker, tolerance_factor = False, True, 1.0
    captured: Generate | None = None

    def __init__(self, source: OpSource) -> None:
        provide_modules({name: Path(os.fsdecode(path)) for name, path in source.modules})
        with problem_code(source):
            self._reference = importlib.import_module("reference")
        for function in ("generate_input", "check_implementation"):
            if not callable(getattr(self._reference, function, None)):
                raise problem_error(source, f"it has no {function}(), so only the problem's own evaluator can run it")
        self.source, self.modules = source, [self._reference]
        self.notes: list[Finding] = []

    def import_impl(self, path: Path) -> types.ModuleType:
        return self._reference if os.fsencode(path) == self.source.path else import_file(path, "kbench_impl")

    def open(self, device: Device, seed: int) -> None:
        pass

    def kernel(self, module: types.ModuleType, path: Path) -> ImplFunction:
        kernel = getattr(module, "ref_kernel", None) if module is self._reference else None
        kernel = kernel or custom_kernel(module, path)
        return lambda data, /, **config: kernel(data[0], **config)

    def reference_kernel(self, wrap: Wrap) -> ImplFunction:
        if not hasattr(self._reference, "ref_kernel"):
            raise Rejected("skipped", "the problem has no ref_kernel()")
        kernel = wrap(self._reference.ref_kernel)
        return lambda data: kernel(data[0])

    def before_call(self, draw: Draw) -> None:
        pass

    def positional(self, data: Data) -> Data:
        return tuple(data[0]) if isinstance(data[0], tuple | list) else data

    def arguments(self, case: Case) -> dict[str, Any]:
        lists = {name: json.loads(each) for name, each in case.items() if isinstance(each, str) and each[:1] == "["}
        return {**case, **lists}

    def generate(self, case: Case, rng: torch.Generator, *, exact: bool = False) -> Data:
        seed_everything(rng.initial_seed())
        seed = {"seed": rng.initial_seed() % _SEEDS} if "seeded" in self.source.options else {}
        with problem_code(self.source), _empty_is_nan():
            return (self._reference.generate_input(**self.arguments(case), **seed),)

    def answer(self, draw: Draw) -> "_Checker":
        return _Checker(self.source, self._reference, draw.data[0], draw.moves, self.reference_call(draw))

    def reference_call(self, draw: Draw) -> ReferenceCall | None:
        def run(data: Any) -> Outcome:
            with problem_code(self.source):
                return Outcome(self._reference.ref_kernel(data))

        return ReferenceCall(draw.data[0], run, draw.moves) if hasattr(self._reference, "ref_kernel") else None

    def result_dtypes(self, draw: Draw, exact: Outcome, own: list[torch.Tensor]) -> list[torch.dtype]:
        return own_dtypes(exact, own)

    def parameters(self) -> None:
        return None

    def work(self, case: Case, mode: str, inputs: Callable[[int], dict[str, Any]]) -> Work:
        return Work()


@dataclass(frozen=True)
class _Checker:
    """References write into the buffers in `data`, so each gets a copy of its own."""

    source: OpSource
    reference: types.ModuleType
    data: Any
    moves: nested.Moves
    call: ReferenceCall | None

    def ideal(self) -> Outcome | None:
        return self.call.run(nested.copied(self.data, self.moves)) if self.call else None

    def judge(self, outcome: Outcome, fill: Fill | None = None, *, explain: bool = True) -> CheckResult:
        # A generator, say, would do its work when the checker unpacks it, after the timer.
        if not (nested.tensors(outcome) or isinstance(outcome.returned, int | float | str)):
            return CheckResult(f"returned {type(outcome.returned).__name__}, with no tensor in it")
        try:
            passed, message = self._ask(outcome)
        except Exception as error:
            if is_machine_error(error):
                raise
            # If it raises on the right answer too, the problem is at fault and not the impl.
            if explain and (ideal := self.ideal()):
                with problem_code(self.source):
                    self._ask(ideal)
            passed, message = False, located_error(self.source, error)
        if not passed and explain and (finding := self._closer(outcome)):
            return CheckResult(None, Accuracy(1, None, None, None), (finding,))
        said = f": {message[:_MAX_MESSAGE].rstrip('. ')}" if message else ""
        return CheckResult(None if passed else f"the problem's checker rejects it{said}", Accuracy(1, None, None, None))

    def _closer(self, outcome: Outcome) -> Finding | None:
        try:
            answer = sound_answer(self.call) if self.call else None
        except torch.OutOfMemoryError:
            return None
        if not answer or answer.judge(outcome).problem:
            return None
        # A checker that takes the float64 answer, or not even the reference's, has another reason.
        exact, own = (self.judge(each, explain=False).problem for each in (answer.ideal(), answer.call.own()))
        return closer_than_reference(answer, outcome, "GPU MODE") if exact and not own else None

    def _ask(self, outcome: Outcome) -> tuple[bool, str]:
        # Under the sanitizer outputs are brought to the CPU, while GPU MODE's generators know only the GPU.
        data = nested.copied(self.data, self.moves)
        on_gpu = any(tensor.is_cuda for tensor in nested.tensors(data))
        returned = nested.mapped(outcome.returned, torch.Tensor.cuda) if on_gpu else outcome.returned
        said = self.reference.check_implementation(data, returned)
        if isinstance(said, tuple):
            return bool(said[0]), str(said[1])
        return (said, "") if isinstance(said, bool) else (not said, str(said))


@contextlib.contextmanager
def _empty_is_nan() -> Iterator[None]:
    """Nothing says which tensors are output buffers. In this mode torch.empty() gives NaN or the largest integer."""
    before = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        torch._C._set_deterministic_algorithms(before[0], warn_only=before[1])
