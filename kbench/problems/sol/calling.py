"""Import a solution, and call it in the way that it expects."""

import importlib
import inspect
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kbench.errors import UserError
from kbench.problems.importer import import_file
from kbench.problems.sol.build import build
from kbench.problems.sol.definition import Definition
from kbench.problems.sol.inputs import torch_dtype
from kbench.problems.sol.libraries import require_languages, skipped_without
from kbench.problems.sol.solution import Spec, read_solution, source_texts
from kbench.problems.sol.unpack import unpacked
from kbench.records.failure import Rejected
from kbench.text import counted

_PACKAGE = "kbench_impl"


class Entry(NamedTuple):
    function: Callable[..., Any]
    # It is given the output buffers, and what it returns is ignored.
    passes_destinations: bool


def import_solution(path: Path) -> tuple[types.ModuleType, Entry | None]:
    """A bare Python file has no entry of its own."""
    if path.suffix != ".json":
        with skipped_without():
            return import_file(path, _PACKAGE), None
    try:
        solution = read_solution(path)
        spec, texts = solution.spec, source_texts(solution, path)
    except UserError as error:
        raise Rejected("error", str(error)) from None
    require_languages(spec.all_languages)
    folder = unpacked(texts)
    home = build(spec, texts, folder) if spec.is_cpp else _import_python(spec, folder)
    if not callable(function := getattr(home, spec.function, None)):
        raise Rejected("error", f"{spec.file} {'exports' if spec.is_cpp else 'has'} no function {spec.function}")
    module = home if isinstance(home, types.ModuleType) else types.ModuleType(_PACKAGE)
    return module, Entry(function, spec.destination_passing_style)


def bare_entry(module: types.ModuleType, path: Path, definition: Definition) -> Entry:
    if not callable(function := getattr(module, "run", None)):
        advice = f"If it is a helper, start its name with _. To call another function, write {path.name}:NAME"
        raise Rejected("error", f"{path.name} has no run({', '.join(definition.inputs)}). {advice}")
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return Entry(function, False)
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return Entry(function, len(names) > len(definition.inputs) and names[-1] == list(definition.outputs)[-1])


def as_outputs(returned: Any, definition: Definition, device: torch.device | None) -> Any:
    """The one output, or a tuple of them in order, however they were returned. Raises ValueError if they were not."""
    specs = definition.outputs
    if isinstance(returned, dict) and specs.keys() <= returned.keys():
        returned = [returned[name] for name in specs]
    values = returned if isinstance(returned, tuple | list) else (returned,)
    if len(values) != len(specs) or not all(isinstance(each, Tensor | int | float) for each in values):
        given = ", ".join("None" if each is None else type(each).__name__ for each in values) or "nothing"
        raise ValueError(f"returned {given}, not {counted(len(specs), 'output')} ({', '.join(specs)})")
    tensors = [
        each if isinstance(each, Tensor) else torch.tensor(each, dtype=torch_dtype(spec))
        for each, spec in zip(values, specs.values(), strict=True)
    ]
    # A subclass is left for the checker to find.
    tensors = [each.to(device) if type(each) is Tensor and each.is_cpu and device else each for each in tensors]
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


def _import_python(spec: Spec, folder: Path) -> types.ModuleType:
    """SOL-ExecBench has the folder on the path, and flashinfer-bench makes it a package. Here it is both."""
    package = sys.modules[_PACKAGE] = types.ModuleType(_PACKAGE)
    package.__path__ = [str(folder)]
    # First, as there: its utils.py must win over an installed module of that name.
    sys.path.insert(0, str(folder))
    with skipped_without(spec.dependencies):
        if "." in spec.file.stem:
            return import_file(folder / spec.file, _PACKAGE)
        return importlib.import_module(".".join([_PACKAGE, *spec.file.with_suffix("").parts]))
