"""A SOL-ExecBench or flashinfer-bench problem: `run` in the definition is the reference."""

import functools
import os
import types
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from torch import Tensor

from kbench.devices.interface import Device
from kbench.errors import UserError
from kbench.numerics import nested
from kbench.numerics.dtypes import ReferenceCall, detached
from kbench.numerics.outcome import Outcome
from kbench.numerics.soundness import own_dtypes
from kbench.problems.errors import problem_code, problem_error
from kbench.problems.importer import import_file
from kbench.problems.interface import Data, Draw, Generate, ImplFunction, Problem, Work, Wrap, seed_everything
from kbench.problems.op import OpSource
from kbench.problems.sol import layout
from kbench.problems.sol.answer import FLASHINFER_BENCH, SOL_EXECBENCH, Check, SolAnswer, flashinfer_tolerance
from kbench.problems.sol.blobs import read_tensor
from kbench.problems.sol.calling import Entry, as_outputs, bare_entry, import_solution
from kbench.problems.sol.definition import Definition, axis_sizes, read_definition, shape_of
from kbench.problems.sol.inputs import is_fp4, random_input, torch_dtype
from kbench.problems.sol.libraries import skipped_without
from kbench.problems.sol.unpack import unpacked
from kbench.problems.sol.workloads import UUID, CustomInput, SafetensorsInput, ScalarInput, cases_of, read_workloads
from kbench.records.failure import Rejected
from kbench.records.schema import Case, Finding

_REFERENCE = PurePosixPath("_reference.py")


def load(source: OpSource) -> Problem:
    return SolProblem(source)


@dataclass(frozen=True)
class _OpenCase:
    case: Case
    sizes: dict[str, int]
    # The inputs that are the same in every call: scalars, and tensors from files.
    fixed: dict[str, Any]
    custom: list[str]
    check: Check


class SolProblem:
    has_exact_inputs = has_checker = False
    captured: Generate | None = None
    tolerance_factor = 1.0

    def __init__(self, source: OpSource) -> None:
        self.source, self._path = source, Path(os.fsdecode(source.path))
        self._definition = definition = read_definition(self._path)
        self._harness = FLASHINFER_BENCH if layout.trace_root(self._path) else SOL_EXECBENCH
        if cause := _why_unchecked(definition, self._harness):
            raise Rejected("skipped", f"{definition.name} cannot be checked: {cause}")
        workloads = read_workloads(layout.workload_files(self._path, definition.name), definition)
        self._listed = list(zip(cases_of(workloads, definition), workloads, strict=True))
        self._reference = self._import_reference()
        self.modules = [self._reference]
        self.notes: list[Finding] = []
        self._entry: Entry | None = None
        self._open_case: _OpenCase | None = None

    def import_impl(self, path: Path) -> types.ModuleType:
        if path == self._path:
            return self._reference
        module, self._entry = import_solution(path)
        return module

    def open(self, device: Device, seed: int) -> None:
        self._device = device

    def kernel(self, module: types.ModuleType, path: Path) -> ImplFunction:
        if module is self._reference:
            return self.reference_kernel(lambda run: run)
        self._entry = self._entry or bare_entry(module, path, self._definition)
        return (self._into_buffers if self._entry.passes_destinations else self._returning)(self._entry.function)

    def reference_kernel(self, wrap: Wrap) -> ImplFunction:
        return self._returning(wrap(self._reference.run))

    def before_call(self, draw: Draw) -> None:
        seed_everything(draw.seed)

    def positional(self, data: Data) -> Data:
        return data[: len(self._definition.inputs)]

    def arguments(self, case: Case) -> dict[str, Any]:
        return dict(self._opened(case).sizes)

    def generate(self, case: Case, rng: torch.Generator, *, exact: bool = False) -> Data:
        opened, definition = self._opened(case), self._definition
        given = opened.fixed | self._custom_inputs(opened, rng)
        for name, spec in definition.inputs.items():
            if name not in given:
                with problem_code(self.source):
                    shape, by_name = shape_of(spec, opened.sizes), self._harness == SOL_EXECBENCH
                    given[name] = random_input(name, spec, shape, rng, by_name=by_name)
                    if name == "probs" and definition.op_type == "sampling":
                        given[name] = given[name].softmax(-1)
        buffers = (
            torch.empty(shape_of(spec, opened.sizes), dtype=torch_dtype(spec), device="meta")
            for spec in definition.outputs.values()
            if self._entry and self._entry.passes_destinations
        )
        return (*(given[name] for name in definition.inputs), *buffers)

    def answer(self, draw: Draw) -> SolAnswer:
        right = detached(self._run(draw.seed, nested.copied(self.positional(draw.data), draw.moves)))
        return SolAnswer(self._opened(draw.case).check, right, self.reference_call(draw))

    def reference_call(self, draw: Draw) -> ReferenceCall | None:
        inputs = self.positional(draw.data)
        # torch can neither widen fp4 nor give it other values.
        if any(is_fp4(each.dtype) for each in nested.tensors(inputs)):
            return None
        return ReferenceCall(inputs, functools.partial(self._run, draw.seed), draw.moves)

    def result_dtypes(self, draw: Draw, exact: Outcome, own: list[Tensor]) -> list[torch.dtype]:
        return own_dtypes(exact, own)

    def parameters(self) -> None:
        return None

    def work(self, case: Case, mode: str, inputs: Callable[[int], dict[str, Any]]) -> Work:
        return Work()

    def _import_reference(self) -> types.ModuleType:
        path = unpacked({_REFERENCE: self._definition.reference.encode()}) / _REFERENCE
        try:
            with skipped_without():
                return import_file(path, "kbench_op_problem")
        except Rejected:
            raise
        except BaseException:
            with problem_code(self.source):
                raise

    def _run(self, seed: int, inputs: Data) -> Outcome:
        seed_everything(seed)
        with problem_code(self.source):
            returned = self._reference.run(*inputs)
        try:
            return Outcome(as_outputs(returned, self._definition, self._device.home))
        except ValueError as error:
            raise problem_error(self.source, f"its reference {error}") from None

    def _returning(self, function: Callable[..., Any]) -> ImplFunction:
        definition, device, count = self._definition, self._device.target, len(self._definition.outputs)

        def kernel(data: Data) -> Any:
            returned = function(*data)
            # This runs inside the timer, so the usual forms pass with as little work as can be.
            values = (returned,) if count == 1 else returned
            fits = type(values) is tuple and len(values) == count
            if fits and all(type(each) is Tensor and each.device == device for each in values):
                return returned
            try:
                return as_outputs(returned, definition, device)
            except ValueError as error:
                raise Rejected("wrong", f"{error}.") from None

        return kernel

    def _into_buffers(self, function: Callable[..., Any]) -> ImplFunction:
        count = len(self._definition.inputs)

        def kernel(data: Data) -> Any:
            function(*data)
            buffers = data[count:]
            return buffers if len(buffers) > 1 else buffers[0]

        return kernel

    def _custom_inputs(self, opened: _OpenCase, rng: torch.Generator) -> dict[str, Any]:
        if not opened.custom:
            return {}
        function = self._definition.custom_inputs_entrypoint or ""
        scalars = {name: each for name, each in opened.fixed.items() if not isinstance(each, Tensor)}
        seed_everything(rng.initial_seed() ^ 1)
        with problem_code(self.source):
            made = getattr(self._reference, function)(opened.sizes | scalars, rng.device)
        if missing := [name for name in opened.custom if not isinstance(made, dict) or name not in made]:
            raise problem_error(self.source, f"{function}() must return a dict that has {', '.join(missing)}")
        custom: dict[str, Any] = nested.mapped(
            {name: made[name] for name in opened.custom}, lambda each: each.to(rng.device)
        )
        return custom

    def _opened(self, case: Case) -> _OpenCase:
        if not self._open_case or self._open_case.case != case:
            try:
                self._open_case = self._open(case)
            except UserError as error:
                raise problem_error(self.source, str(error)) from None
        return self._open_case

    def _open(self, case: Case) -> _OpenCase:
        """A case that is not listed is the first workload with other axes, or the one that it names."""
        definition, sizes = self._definition, axis_sizes(self._definition, case)
        named = [(own, each) for own, each in self._listed if UUID not in case or own.get(UUID) == case[UUID]]
        if not named:
            raise UserError(f"no workload has the uuid {case[UUID]}")
        workload = next((each for own, each in named if own == case), named[0][1])
        fixed: dict[str, Any] = {}
        for name, given in workload.inputs.items():
            spec = definition.inputs[name]
            if isinstance(given, ScalarInput):
                fixed[name] = given.value
            elif isinstance(given, SafetensorsInput):
                tensor = read_tensor(given, shape_of(spec, sizes), torch_dtype(spec), self._path)
                with self._device.harness_memory():
                    fixed[name] = tensor.to(self._device.home, copy=True)
        custom = [name for name, given in workload.inputs.items() if isinstance(given, CustomInput)]
        tolerance = workload.tolerance if self._harness == SOL_EXECBENCH else flashinfer_tolerance(definition)
        in_form = functools.partial(as_outputs, definition=definition, device=None)
        return _OpenCase(case, sizes, fixed, custom, Check(self._harness, tolerance, list(definition.outputs), in_form))


def _why_unchecked(definition: Definition, harness: str) -> str | None:
    if any(is_fp4(torch_dtype(spec)) for spec in definition.outputs.values()):
        return "it has an fp4 output, which torch cannot convert for a comparison"
    has_own_check = definition.op_type == "sampling" or definition.name.startswith("dsa_topk_indexer")
    if harness == FLASHINFER_BENCH and has_own_check:
        return "it has many right answers, and kbench lacks the check that flashinfer-bench has for this kind"
    return None
