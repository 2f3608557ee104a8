"""An op's op.py, called so that its faults are never blamed on an impl."""

import os
import traceback
import types
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kbench.catalog.files import shown
from kbench.errors import UserError
from kbench.protocol import OpSource
from kbench.records.schema import Case
from kbench.worker.failures import is_device_fault, is_out_of_memory
from kbench.worker.loader import import_file

Data = tuple[Tensor, ...]


@dataclass(frozen=True)
class Answer:
    """The reference's result, the error allowed in each element, and the dtype that an impl must return."""

    values: Tensor
    limit: Tensor
    dtype: torch.dtype


@dataclass(frozen=True)
class Definition:
    name: str
    path: Path
    inputs: tuple[str, ...]
    in_place: tuple[str, ...]
    module: types.ModuleType

    @property
    def has_exact_inputs(self) -> bool:
        return hasattr(self.module, "generate_exact")

    def generate(self, case: Case, rng: torch.Generator, *, exact: bool = False) -> Data:
        function = "generate_exact" if exact else "generate"
        data = self._call(function, **case, rng=rng)
        tensors = isinstance(data, tuple) and all(isinstance(item, Tensor) for item in data)
        if not tensors or len(data) != len(self.inputs) + 1:
            raise self._fault(f"{function} must return a tuple of tensors: {', '.join(self.inputs)}, then the buffer")
        if any(item.device.type != rng.device.type for item in data):
            raise self._fault(f"{function} must make its tensors on rng.device")
        return tuple(data)

    def answer(self, data: Data, *, exact: bool = False) -> Answer:
        # float64 is out of reach of TF32, autocast and every other setting that an impl may have changed.
        inputs = [item.double() if item.is_floating_point() else item for item in data[:-1]]
        values = self._call("reference", *inputs)
        if not isinstance(values, Tensor):
            raise self._fault(f"reference must return a tensor, not {type(values).__name__}")
        allowed = getattr(self.module, "EXACT_TOLERANCE", 0.0) if exact else self._call("tolerance", *inputs)
        try:
            limit = torch.as_tensor(allowed, dtype=torch.float64, device=values.device).expand_as(values)
        except (TypeError, ValueError, RuntimeError) as error:
            if is_out_of_memory(error) or is_device_fault(error):
                raise
            raise self._fault("tolerance must return a number, or a tensor of the result's shape") from None
        return Answer(values, limit, data[-1].dtype)

    def work(self, case: Case) -> tuple[int | None, int | None]:
        counts = self._call("work", **case) if hasattr(self.module, "work") else {}
        valid = isinstance(counts, dict) and all(isinstance(count, int | float) for count in counts.values())
        if not valid or not set(counts) <= {"bytes", "flops"}:
            raise self._fault('work must return {"bytes": ..., "flops": ...}, or one of the two')
        return int(counts.get("bytes", 0)) or None, int(counts.get("flops", 0)) or None

    def _call(self, function: str, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return getattr(self.module, function)(*args, **kwargs)
        except Exception as error:
            if is_out_of_memory(error) or is_device_fault(error):
                raise
            raise _blame(self.path, error) from None

    def _fault(self, cause: str) -> UserError:
        return UserError(f"{shown(self.path)}: {cause}")


def load_definition(source: OpSource) -> Definition:
    path = Path(os.fsdecode(source.path))
    try:
        module = import_file(path, f"kbench_op_{source.name.encode().hex()}")
    except BaseException as error:
        raise _blame(path, error) from None
    for function in ("generate", "reference", "tolerance"):
        if not callable(getattr(module, function, None)):
            raise UserError(f"{shown(path)}: an op must define {function}()")
    return Definition(source.name, path, source.inputs, source.in_place, module)


def _blame(path: Path, error: BaseException) -> UserError:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    cause = f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError) and error.filename == str(path):
        lines, cause = [error.lineno], f"{type(error).__name__}: {error.msg}"
    return UserError(f"{shown(path)}{f', line {lines[-1]}' if lines else ''}: {cause}")
