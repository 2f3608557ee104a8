"""A call's arguments by name, with their defaults."""

import inspect
import keyword
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

import torch

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_UNKNOWN = (Parameter("arg", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD))


@dataclass(frozen=True)
class Bound:
    values: dict[str, Any]
    # So many of them can be given by position.
    positional: int
    # The names of the call's own arguments, in its order.
    passed: tuple[str, ...]


Bind = Callable[[Sequence[Any], dict[str, Any]], Bound]


def binder(function: Callable[..., Any]) -> Bind:
    owner = getattr(function, "__self__", None)
    try:
        if isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
            parameters = list(inspect.signature(owner.forward).parameters.values())
            has_context = owner.setup_context is torch.autograd.Function.setup_context
            return _binder(parameters[has_context:])
        return _binder(list(inspect.signature(function).parameters.values()))
    except (TypeError, ValueError):
        return _binder(_UNKNOWN)


def schema_binder(schema: torch.FunctionSchema) -> Bind:
    return _binder(
        [
            Parameter(
                each.name + "_" * keyword.iskeyword(each.name),
                Parameter.KEYWORD_ONLY if each.kwarg_only else Parameter.POSITIONAL_ONLY,
                default=each.default_value if each.has_default_value() else Parameter.empty,
            )
            for each in schema.arguments
        ]
    )


def _binder(parameters: Sequence[Parameter]) -> Bind:
    named = [each.name for each in parameters if each.kind in _POSITIONAL]
    rest = next((each.name for each in parameters if each.kind == Parameter.VAR_POSITIONAL), "arg")
    defaults = {each.name: each.default for each in parameters if each.default is not Parameter.empty}
    declared = [each.name for each in parameters if each.kind == Parameter.KEYWORD_ONLY]

    def bind(args: Sequence[Any], kwargs: dict[str, Any]) -> Bound:
        names = [*named, *(f"{rest}{number}" for number in range(len(args) - len(named)))]
        given = defaults | dict(zip(names, args, strict=False)) | kwargs
        order = dict.fromkeys([*names, *declared, *sorted(kwargs)])
        # A decorator may supply an argument itself, and the ones after that then go by name.
        positional = next((index for index, name in enumerate(names) if name not in given), len(names))
        return Bound({name: given[name] for name in order if name in given}, positional, (*names[: len(args)], *kwargs))

    return bind
