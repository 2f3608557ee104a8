"""Import the function that `FILE.py:NAME` or `package.module:NAME` names, and call it with an op's inputs."""

import inspect
import types
from collections.abc import Callable, Sequence
from inspect import Parameter
from pathlib import Path
from typing import Any

from kbench.errors import unknown
from kbench.problems.importer import import_from_package
from kbench.problems.interface import Problem
from kbench.problems.modules import module_of
from kbench.records.failure import Rejected
from kbench.text import counted


def import_home(problem: Problem, path: Path, module: str | None) -> types.ModuleType:
    """A file in a package is imported as part of it, so that its relative imports work."""
    name = module or module_of(path)
    return import_from_package(path, name) if name else problem.import_impl(path)


def named_function(module: types.ModuleType, home: str, entry: str) -> Callable[..., Any]:
    found: Any = module
    for step in entry.split("."):
        if not hasattr(found, step):
            known = (name for name in dir(found) if name[:1] != "_" and callable(getattr(found, name, None)))
            raise Rejected("error", f"{home}: {unknown('function', step, known)}")
        found = getattr(found, step)
    if not callable(found):
        raise Rejected("error", f"{home}: {entry} is a {type(found).__name__}, which cannot be called")
    function: Callable[..., Any] = found
    return function


def spread(function: Callable[..., Any], entry: str, problem: Problem) -> Callable[..., Any]:
    """The function as one of `data`."""
    keywords = () if problem.source.foreign else _keywords(function, [*problem.positional(problem.source.inputs)])

    def kernel(data: Any, /, **config: Any) -> Any:
        inputs = problem.positional(data)
        if keywords:
            inputs, config = (
                inputs[: -len(keywords)],
                config | dict(zip(keywords, inputs[-len(keywords) :], strict=True)),
            )
        try:
            return function(*inputs, **config)
        except TypeError:
            _require_signature(function, entry, inputs, config, problem)
            raise

    return kernel


def _keywords(function: Callable[..., Any], names: Sequence[str]) -> Sequence[str]:
    """The last inputs, if the function takes them only by name."""
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return ()
    kinds = [each.kind for each in parameters.values()]
    rest = names[sum(kind <= Parameter.POSITIONAL_OR_KEYWORD for kind in kinds) :]
    named = all(name in parameters and parameters[name].kind == Parameter.KEYWORD_ONLY for name in rest)
    return rest if Parameter.VAR_POSITIONAL not in kinds and (named or Parameter.VAR_KEYWORD in kinds) else ()


def _require_signature(
    function: Callable[..., Any], entry: str, inputs: Any, config: dict[str, Any], problem: Problem
) -> None:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(*inputs, **config)
    except TypeError as error:
        names = "" if problem.source.foreign else f" ({', '.join(problem.source.inputs[: len(inputs)])})"
        raise Rejected(
            "error",
            f"{entry}({', '.join(signature.parameters)}) cannot take the op's {counted(len(inputs), 'input')}{names}: "
            f"{error}. Give reference() the same arguments, or name a function that wraps this one.",
        ) from None
