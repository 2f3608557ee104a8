"""An op in kbench's own format: its op.py."""

import contextlib
import functools
import json
import os
import types
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kbench.devices.errors import is_machine_error
from kbench.devices.interface import Device
from kbench.numerics import hints, nested, tolerance
from kbench.numerics.compare import Expected
from kbench.numerics.derived import derived_answer
from kbench.numerics.dtypes import ReferenceCall, all_in_float64, computable, detached, widest
from kbench.numerics.outcome import Answer, Outcome
from kbench.numerics.precision import true_fp32, turn_tf32_off
from kbench.numerics.reference import Reference
from kbench.problems.autocast import autocast
from kbench.problems.cases import DTYPES, is_dtype_name
from kbench.problems.errors import located_error, problem_code, problem_error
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
    custom_kernel,
    seed_everything,
)
from kbench.problems.native import gpumode_imports
from kbench.problems.native.work import declared_work, takes
from kbench.problems.op import OpSource
from kbench.problems.typical import TypicalErrors
from kbench.records.labels import case_text
from kbench.records.schema import Case


def load(source: OpSource) -> Problem:
    return NativeProblem(source, import_op(source))


def import_op(source: OpSource) -> types.ModuleType:
    with problem_code(source):
        return import_file(Path(os.fsdecode(source.path)), f"kbench_op_{source.name.encode().hex()}")


class NativeProblem:
    def __init__(self, source: OpSource, module: types.ModuleType) -> None:
        for function in ("generate", "reference"):
            if not callable(getattr(module, function, None)):
                raise problem_error(source, f"an op must define {function}()")
        self.source, self.modules, self._module = source, [module], module
        self.has_exact_inputs = hasattr(module, "generate_exact")
        self.captured: Generate | None = None
        if hasattr(module, "generate_captured"):
            self.captured = functools.partial(self._generated, "generate_captured")
        self.has_checker = hasattr(module, "check")
        self._derives = not (hasattr(module, "tolerance") or self.has_checker)
        self.notes = [tolerance.DERIVED] if self._derives else []
        self.tolerance_factor = getattr(module, "TOLERANCE_FACTOR", 1)
        if not isinstance(self.tolerance_factor, int | float) or not self.tolerance_factor > 0:
            raise problem_error(source, "TOLERANCE_FACTOR must be a number above 0")
        self._dtypes: dict[str, list[torch.dtype]] = {}
        self._typical = TypicalErrors(self.generate, self.reference_call)

    def import_impl(self, path: Path) -> types.ModuleType:
        gpumode_imports.install(self._solve, self.generate, path)
        return import_file(path, "kbench_impl")

    def open(self, device: Device, seed: int) -> None:
        pass

    def kernel(self, module: types.ModuleType, path: Path) -> ImplFunction:
        return custom_kernel(module, path)

    def reference_kernel(self, wrap: Wrap) -> ImplFunction:
        names, reference = self.source.inputs, self._module.reference
        # This is the impl's state, and as in the check an fp32 op is not to compute in TF32.
        turn_tf32_off()

        def in_result_dtypes(inputs: Data, dtypes: list[torch.dtype]) -> Any:
            returned = reference(*(computable(each) if isinstance(each, Tensor) else each for each in inputs))
            if isinstance(returned, Tensor):
                return returned.to(dtypes[0]) if dtypes else returned
            if dtypes and type(returned) in (tuple, list):
                return type(returned)(each.to(dtype) for each, dtype in zip(returned, dtypes, strict=True))
            return returned

        call = wrap(in_result_dtypes)
        return lambda data: call(data[: len(names)], [each.dtype for each in data[len(names) :]])

    def before_call(self, draw: Draw) -> None:
        pass

    def positional(self, data: Data) -> Data:
        return data[: len(self.source.inputs)]

    def arguments(self, case: Case) -> dict[str, Any]:
        return {
            name: json.loads(str(written)) if f"list {name}" in self.source.options else _argument(name, written)
            for name, written in case.items()
        }

    def generate(self, case: Case, rng: torch.Generator, *, exact: bool = False) -> Data:
        return self._generated("generate_exact" if exact else "generate", case, rng)

    def _generated(self, function: str, case: Case, rng: torch.Generator) -> Data:
        names = self.source.inputs
        if takes(getattr(self._module, function), "rng"):
            data = self._call(function, **self.arguments(case), rng=rng)
        else:
            seed_everything(rng.initial_seed())
            with rng.device:
                data = self._call(function, **self.arguments(case))
        data = (data,) if isinstance(data, Tensor) else data
        if not isinstance(data, tuple | list) or len(data) < len(names):
            raise problem_error(
                self.source, f"{function} must return a tuple: {', '.join(names)}, then any output buffers"
            )
        if not all(isinstance(item, Tensor) for item in data[len(names) :]):
            cause = f"{function} returns more than {', '.join(names)}, and the rest are not output buffers"
            raise problem_error(
                self.source, f"{cause}. Each input needs an argument of reference() that has no default"
            )
        if any(item.device.type != rng.device.type for item in nested.tensors(data)):
            raise problem_error(self.source, f"{function} must make its tensors on rng.device")
        return tuple(data)

    def answer(self, draw: Draw) -> Answer:
        if self._derives and not draw.exact:
            return self._derived_answer(draw)
        # float64 is out of reach of TF32, autocast and every other setting that an impl may have changed.
        inputs = nested.mapped(draw.data[: len(self.source.inputs)], functools.partial(widest, moves=draw.moves))
        exact = self._exact_outcome(draw, inputs)
        values = nested.tensors(exact)
        checks = self.has_checker and not draw.exact
        allowed = getattr(self._module, "EXACT_TOLERANCE", 0.0)
        tolerances = self._tolerances(allowed if draw.exact or checks else self._call("tolerance", *inputs), values)
        parts = [Expected(*row) for row in zip(values, tolerances, self.result_dtypes(draw, exact), strict=True)]
        plain = Reference(exact, parts, hint=hints.hint)
        return Reference(exact, parts, functools.partial(self._check, plain, inputs, draw.moves)) if checks else plain

    def reference_call(self, draw: Draw) -> ReferenceCall:
        return ReferenceCall(draw.data[: len(self.source.inputs)], self._in_true_fp32, draw.moves)

    def parameters(self) -> Parameters | None:
        return None

    def work(self, case: Case, mode: str, inputs: Callable[[int], dict[str, Any]]) -> Work:
        if not hasattr(self._module, "work"):
            return Work()
        return declared_work(self.source, self._module.work, self.arguments(case), mode, inputs)

    def _derived_answer(self, draw: Draw) -> Answer:
        call = self.reference_call(draw)
        exact = call.exact()
        own, typicals = self._in_own_dtypes(call, exact), self._typical.of(draw.case, nested.tensors(exact))
        answer = derived_answer(
            call, exact, own, self.result_dtypes(draw, exact, own), typicals, factor=self.tolerance_factor
        )
        return replace(answer, reference=replace(answer.reference, near_miss=tolerance.NEAR_MISS, hint=hints.hint))

    def _exact_outcome(self, draw: Draw, inputs: Data) -> Outcome:
        return self._exact(inputs)

    def _exact(self, inputs: Data) -> Outcome:
        """It leaves the inputs as they are."""
        named = zip(self.source.inputs, inputs, strict=True)
        copies = tuple(nested.copied(value) if name in self.source.in_place else value for name, value in named)
        with all_in_float64() if self._derives else contextlib.nullcontext():
            return detached(self._reference(copies))

    def _in_true_fp32(self, inputs: Data) -> Outcome:
        with true_fp32():
            return self._reference(inputs)

    def _reference(self, inputs: Data) -> Outcome:
        named = dict(zip(self.source.inputs, inputs, strict=True))
        before = {name: _versions(named[name]) for name in self.source.in_place}
        with autocast(self.source, inputs):
            returned = self._call("reference", *named.values())
        updated = {name: named[name] for name in before if _versions(named[name]) != before[name]}
        if not (nested.tensors(returned) or (returned is None and updated)):
            hint = ". If it works in place, list that input under `in_place` in cases.toml" * (returned is None)
            raise problem_error(self.source, f"reference must return tensors, not {type(returned).__name__}{hint}")
        return Outcome(returned, updated)

    def _in_own_dtypes(self, call: ReferenceCall, exact: Outcome) -> list[Tensor]:
        own = nested.tensors(call.own())
        if [each.shape for each in own] != [each.shape for each in nested.tensors(exact)]:
            raise problem_error(self.source, "reference gives other shapes in float64 than in the inputs' own dtypes")
        return own

    def result_dtypes(self, draw: Draw, exact: Outcome, own: list[Tensor] | None = None) -> list[torch.dtype]:
        named = dict(zip(self.source.inputs, draw.data, strict=False))
        updated = [each.dtype for name in exact.updated for each in nested.tensors(named[name])]
        buffers, count, key = draw.data[len(named) :], len(nested.tensors(exact.returned)), case_text(draw.case)
        if len(buffers) == count:
            return [*(buffer.dtype for buffer in buffers), *updated]
        if buffers:
            cause = f"generate gives {len(buffers)} tensors after {', '.join(named)}, and reference returns {count}"
            raise problem_error(self.source, f"{cause}. Give one output buffer for each, or none")
        if key not in self._dtypes:
            own = own or self._in_own_dtypes(self.reference_call(draw), exact)
            self._dtypes[key] = [each.dtype for each in own[:count]]
        return [*self._dtypes[key], *updated]

    def _tolerances(self, allowed: Any, values: list[Tensor]) -> list[Tensor]:
        several = len(values) > 1 and isinstance(allowed, tuple | list)
        try:
            return [
                torch.as_tensor(value, dtype=torch.float64, device=each.device).expand_as(each)
                for each, value in zip(values, allowed if several else [allowed] * len(values), strict=True)
            ]
        except (TypeError, ValueError, RuntimeError) as error:
            if is_machine_error(error):
                raise
            each = ", or a tuple with one of these for each result" * (len(values) > 1)
            raise problem_error(
                self.source, f"tolerance must return a number, or a tensor of the result's shape{each}"
            ) from None

    def _check(self, reference: Reference, inputs: Data, moves: nested.Moves, outcome: Outcome) -> str | None:
        def ask(given: Outcome) -> Any:
            return self._module.check(_results(given, reference.exact), _results(reference.exact), *inputs)

        try:
            said = ask(nested.copied(outcome, moves) if moves else outcome)
            passed = said is None or (not said if isinstance(said, str) else bool(said))
        except Exception as error:
            if is_machine_error(error):
                raise
            # If it raises on the right answer too, the checker is at fault and not the impl.
            with problem_code(self.source):
                bool(ask(reference.ideal()))
            return f"the op's check() rejects it: {located_error(self.source, error)}"
        return None if passed else "the op's check() rejects it" + (f": {said}" if isinstance(said, str) else "")

    def _solve(self, data: Data) -> Any:
        """The reference as an impl."""
        count = len(self.source.inputs)
        if data[count:]:
            outcome = self._exact(nested.mapped(data[:count], widest))
            pairs = zip(nested.tensors(outcome.returned), data[count:], strict=True)
            returned = nested.replaced(outcome.returned, (each.to(buffer.dtype) for each, buffer in pairs))
        else:
            outcome = detached(self._in_true_fp32(nested.mapped(nested.copied(data), computable)))
            returned = outcome.returned
        for name, value in outcome.updated.items():
            for target, each in zip(*map(nested.tensors, (data[self.source.inputs.index(name)], value)), strict=True):
                target.detach().copy_(each)
        return returned

    def _call(self, function: str, /, *args: Any, **kwargs: Any) -> Any:
        with problem_code(self.source):
            return getattr(self._module, function)(*args, **kwargs)


def _argument(name: str, written: int | float | str) -> Any:
    if is_dtype_name(name) and isinstance(written, str):
        return getattr(torch, DTYPES[written])
    return {"true": True, "false": False}.get(written, written) if isinstance(written, str) else written


def _results(outcome: Outcome, like: Outcome | None = None) -> Any:
    """What a checker is shown: the returned value, and after it the inputs that the reference changes."""
    like = like or outcome
    parts = [*([] if like.returned is None else [outcome.returned]), *(outcome.updated[name] for name in like.updated)]
    return parts[0] if len(parts) == 1 else tuple(parts)


def _versions(value: Any) -> list[int]:
    return [tensor._version for tensor in nested.tensors(value)]
