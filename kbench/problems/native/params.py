"""An op's parameters: those that cases.toml declares, or else those that its cases and its generator imply."""

import ast
import contextlib
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from kbench.errors import UserError, unknown
from kbench.problems.cases import Param, is_dtype_name, make_case, number, word
from kbench.system.paths import shown
from kbench.system.toml import Document

GROUPS = ("benchmark", "cpu", "test")
# TOML takes 1e6 for a float.
_LEAST_SIZE = 1000


def declared_params(document: Document) -> dict[str, Param]:
    params: dict[str, Param] = {}
    for name, written in document.data["params"].items():
        keys = ["params", name]
        plain = isinstance(written, int | float | str)
        param = Param(written) if plain else document.record(keys, Param)
        if not name.isidentifier():
            raise document.error(keys, f"'{name}' cannot be a parameter: op.py takes it as an argument")
        if isinstance(param.max, str) and (param.max not in params or params[param.max].takes_words):
            raise document.error(keys, f"max = '{param.max}' must name a parameter above this one that is a number")
        if isinstance(param.default, str) and not (param.choices or is_dtype_name(name)):
            raise document.error(keys, f"{name} has text as its default, so it needs `choices`")
        try:
            params[name] = _normalised(name, param, keep_min=not plain and "min" in written)
            make_case(params, {})
        except UserError as error:
            raise document.error(keys, error) from None
    return params


def implied_params(document: Document, arguments: dict[str, object] | None, path: Path) -> dict[str, Param]:
    seen = {name: [value] for name, value in (arguments or {}).items() if isinstance(value, int | float | str)}
    for group in GROUPS:
        for index, case in enumerate(document.data.get(group, [])):
            for name, value in case.items():
                if arguments is not None and name not in arguments:
                    raise document.error([group, index], unknown("argument of generate()", name, arguments))
                if not isinstance(value, int | float | str):
                    raise document.error([group, index], f"{name} must be a number, a word, true or false")
                seen.setdefault(name, []).append(_guessed(name, value))
    for name, default in (arguments or {}).items():
        if name not in seen and not isinstance(default, ast.AST):
            cause = f"generate() takes {name}. Give it a default, or a value in a case in cases.toml beside it"
            raise UserError(f"{shown(path)}: {cause}")
    # In the generator's order, so that reordering the cases does not reorder a case's text.
    try:
        params = {name: _implied(name, seen[name]) for name in (arguments or seen) if name in seen}
        make_case(params, {})
    except UserError as error:
        raise UserError(f"{shown(document.path if document.data else path)}: {error}") from None
    return params


def _implied(name: str, values: list[Any]) -> Param:
    if isinstance(values[0], bool | str):
        choices = () if isinstance(values[0], bool) or is_dtype_name(name) else tuple(dict.fromkeys(map(str, values)))
        return _normalised(name, Param(values[0], choices=choices))
    numbers = [value for value in values if not isinstance(value, str)]
    fractional = any(isinstance(value, float) for value in numbers)
    return Param(float(values[0]) if fractional else values[0], min(0 if fractional else 1, *numbers))


def _normalised(name: str, param: Param, *, keep_min: bool = False) -> Param:
    if isinstance(param.default, bool):
        return replace(param, default=word(name, param.default), choices=("false", "true"))
    if isinstance(param.default, str):
        return replace(param, default=word(name, param.default), choices=tuple(word(name, c) for c in param.choices))
    choices = tuple(number(name, each, whole=isinstance(param.default, int)) for each in param.choices)
    least = param.min if keep_min else min(isinstance(param.default, int) * 1, param.default, *choices)
    return replace(param, min=least, choices=choices)


def _guessed(name: str, value: int | float | str) -> int | float | str:
    if isinstance(value, str) or (isinstance(value, float) and value >= _LEAST_SIZE):
        with contextlib.suppress(UserError):
            return number(name, value, whole=True)
    return value
