"""An op's parameters, and cases as people write them."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal

from msgspec import Struct

from kbench.errors import UserError, unknown
from kbench.records.schema import Case

MAX_CASES = 10_000

_DIGITS = r"\d+(?:_\d+)*"
_DECIMAL = re.compile(rf"[+-]?(?:{_DIGITS}(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d{{1,3}})?", re.ASCII)
_POWER = re.compile(r"(\d{1,6})\s*(?:\^|\*\*)\s*(\d{1,3})(?:\s*([+-])\s*(\d{1,18}))?", re.ASCII)
_ASSIGNMENT = re.compile(r"([^\W\d]\w*)\s*[=:]")
_LARGEST = 2**63 - 1


class Param(Struct, frozen=True):
    """A parameter takes whole numbers unless its default is a float. `max` may name an earlier parameter."""

    default: int | float
    min: int | float = 1
    max: int | float | str | None = None
    fuzz_max: int | float | None = None


def parse_assignments(spec: str) -> dict[str, str]:
    """Split `size=4096,contention=90`, `size=4096 contention=90` or the board's `size: 4096; contention: 90`."""
    before, *parts = _ASSIGNMENT.split(spec)
    if before.strip() or not parts:
        raise UserError("write a case as name=value pairs (size=4096,contention=90), an index, or `last`")
    values = {}
    for name, value in zip(parts[::2], parts[1::2], strict=True):
        if name in values:
            raise UserError(f"{name} is given twice")
        values[name] = value.strip().rstrip(",;").strip()
    return values


def make_case(params: Mapping[str, Param], given: Mapping[str, object]) -> Case:
    """Fill in the defaults, and check every value against its range."""
    for name in given:
        if name not in params:
            raise unknown("parameter", name, params)
    case: Case = {}
    for name, param in params.items():
        value = _number(name, given.get(name, param.default), whole=isinstance(param.default, int))
        largest = upper_bound(param, case)
        if not param.min <= value <= largest:
            limit = f"{param.max} ({largest})" if isinstance(param.max, str) else largest
            allowed = f"at least {param.min}" if param.max is None else f"from {param.min} to {limit}"
            default = "" if name in given else " (its default)"
            raise UserError(f"{name}={value}{default} is out of range: {name} must be {allowed}")
        case[name] = value
    return case


def upper_bound(param: Param, earlier: Case) -> int | float:
    if isinstance(param.max, str):
        bound = earlier[param.max]
        assert not isinstance(bound, str)
        return bound
    return math.inf if param.max is None else param.max


def _number(name: str, written: object, *, whole: bool) -> int | float:
    text = str(written).strip()
    if power := _POWER.fullmatch(text):
        value = Decimal(int(power[1]) ** int(power[2]) + int((power[3] or "") + (power[4] or "0")))
    elif _DECIMAL.fullmatch(text):
        value = Decimal(text)
    else:
        raise UserError(f"{name}={text} is not a number. Write it like 1000000, 1_000_000, 1e6 or 2^20")
    if abs(value) > _LARGEST:
        raise UserError(f"{name}={text} is out of range: no parameter can exceed 2^63-1")
    if whole and value != value.to_integral_value():
        raise UserError(f"{name}={text} is not a whole number")
    return int(value) if whole else float(value)
