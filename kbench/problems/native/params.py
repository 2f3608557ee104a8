"""An op's parameters: those that cases.toml declares, or else those that its cases and its generator imply."""

import ast
import contextlib
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from kbench.errors import UserError, unknown
from kbench.problems.cases import Param, is_dtype_name, make_case, number, numbers, word
from kbench.system.paths import shown
from kbench.system.toml import Document

GROUPS = ("benchmark", "cpu", "test")
# TOML takes 1e6 for a float.
_LEAST_SIZE = 1000


def declared_params(document: Document) -> dict[str, Param]:
    params: dict[str, Param] = {}
    for name, written in document.data["params"].items():
        keys = ["params", name]
        plain = isinstance(written, int | float | str | list)
        param = (
            Param(tuple(written) if isinstance(written, list) else written) if plain else document.record(keys, Param)
        )
        if not name.isidentifier():
            raise document.error(keys, f"'{name}' cannot be a parameter: op.py takes it as an argument")
        if isinstance(param.max, str) and not (param.max in params and _is_number(params[param.max])):
            raise document.error(keys, f"max = '{param.max}' must name a parameter above this one that is a number")
        if isinstance(param.default, str) and not (param.choices or is_dtype_name(name)):
            raise document.error(keys, f"{name} has text as its default, so it needs `choices`")
        if param.multiple_of > 1 and not param.is_whole:
            raise document.error(keys, f"{name} takes no whole numbers, so it cannot have `multiple_of`")
        try:
            params[name] = _normalised(name, param, keep_min=not plain and "min" in written)
            make_case(params, {})
        except UserError as error:
            raise document.error(keys, error) from None
    return params


def implied_params(document: Document, arguments: dict[str, object] | None, path: Path) -> dict[str, Param]:
    seen: dict[str, list[object]]
    seen = {name: [value] for name, value in (arguments or {}).items() if isinstance(value, int | float | str)}
    for group in GROUPS:
        for index, case in enumerate(document.data.get(group, [])):
            for name, value in case.items():
                if arguments is not None and name not in arguments:
                    raise document.error([group, index], unknown("argument of generate()", name, arguments))
                if not isinstance(value, int | float | str | list):
                    raise document.error([group, index], f"{name} must be a number, a list, a word, true or false")
                # A list among the generator's defaults is a parameter only once a case gives it.
                if name not in seen and isinstance(default := _listed((arguments or {}).get(name)), list):
                    seen[name] = [default]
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
    listed = [each for value in values for each in (value if isinstance(value, list) else [value])]
    known = [value for value in listed if isinstance(value, int | float)]
    fractional = any(isinstance(value, float) for value in known)
    least = min([0 if fractional else 1, *known])
    if isinstance(values[0], list):
        return Param(tuple(numbers(name, values[0], whole=not fractional)), least)
    return Param(float(values[0]) if fractional else values[0], least)


def _is_number(param: Param) -> bool:
    return not (param.takes_words or param.takes_list)


def _listed(default: object) -> object:
    with contextlib.suppress(ValueError, TypeError):
        return list(ast.literal_eval(default)) if isinstance(default, ast.List | ast.Tuple) else None
    return None


def _normalised(name: str, param: Param, *, keep_min: bool = False) -> Param:
    if isinstance(param.default, bool):
        return replace(param, default=word(name, param.default), choices=("false", "true"))
    if isinstance(param.default, str):
        return replace(param, default=word(name, param.default), choices=tuple(word(name, c) for c in param.choices))
    choices = tuple(number(name, each, whole=param.is_whole) for each in param.choices)
    defaults = numbers(name, param.default, whole=param.is_whole) if param.takes_list else [param.default]
    least = param.min if keep_min else min(param.is_whole * 1, *defaults, *choices)
    return replace(param, min=least, choices=choices)


def _guessed(name: str, value: object) -> object:
    if isinstance(value, str) or (isinstance(value, float) and value >= _LEAST_SIZE):
        with contextlib.suppress(UserError):
            return number(name, value, whole=True)
    return value
