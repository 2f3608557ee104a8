"""An op's parameters, and cases as people write them."""

import contextlib
import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Annotated

from msgspec import Meta, Struct

from kbench.errors import UserError, unknown
from kbench.records.schema import Case

MAX_CASES = 10_000

_DIGITS = r"\d+(?:_\d+)*"
_DECIMAL = re.compile(rf"[+-]?(?:{_DIGITS}(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d{{1,3}})?", re.ASCII)
_POWER = re.compile(r"(\d{1,6})\s*(?:\^|\*\*)\s*(\d{1,3})(?:\s*([+-])\s*(\d{1,18}))?", re.ASCII)
_ASSIGNMENT = re.compile(r"([^\W\d]\w*)\s*[=:]")
_LARGEST = 2**63 - 1

_SHORT_DTYPES = {
    "fp64": "float64",
    "fp32": "float32",
    "fp16": "float16",
    "bf16": "bfloat16",
    "fp8_e4m3": "float8_e4m3fn",
    "fp8_e5m2": "float8_e5m2",
}
_PLAIN_DTYPES = ("int8", "int16", "int32", "int64", "uint8", "bool", "complex64", "complex128")
# torch's name for each way of writing one.
DTYPES = {
    **_SHORT_DTYPES,
    **{name: name for name in (*_SHORT_DTYPES.values(), *_PLAIN_DTYPES)},
    **{"fp8": "float8_e4m3fn", "half": "float16", "float": "float32", "double": "float64", "long": "int64"},
}


class Param(Struct, frozen=True):
    """A parameter takes what its default is: whole numbers, floats, words or a list of numbers.

    `max` may name an earlier parameter. The limits of a list apply to each of its elements.
    """

    default: int | float | str | bool | tuple[int | float, ...]
    min: int | float = 1
    max: int | float | str | None = None
    fuzz_max: int | float | None = None
    choices: tuple[int | float | str, ...] = ()
    multiple_of: Annotated[int, Meta(ge=1)] = 1

    @property
    def takes_words(self) -> bool:
        return isinstance(self.default, str)

    @property
    def takes_list(self) -> bool:
        return isinstance(self.default, tuple)

    @property
    def is_whole(self) -> bool:
        return all(
            isinstance(each, int) for each in (self.default if isinstance(self.default, tuple) else [self.default])
        )


def parse_assignments(spec: str) -> dict[str, str]:
    """Split `size=4096,contention=90`, `size=4096 contention=90` or GPU MODE's `size: 4096; contention: 90`."""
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
        written, default = given.get(name, param.default), "" if name in given else " (its default)"
        values: Sequence[int | float | str]
        if param.takes_list:
            values = numbers(name, written, whole=param.is_whole)
        else:
            values = [word(name, written) if param.takes_words else number(name, written, whole=param.is_whole)]
        for value in values:
            if cause := _objection(name, param, value, case):
                subject = f"{value} in {name}" if param.takes_list else f"{name}={value}"
                raise UserError(f"{subject}{default} {cause}")
        case[name] = list_text(values) if param.takes_list else values[0]
    return case


def _objection(name: str, param: Param, value: int | float | str, earlier: Case) -> str | None:
    if param.choices and value not in param.choices:
        return f"is none of its choices: {', '.join(map(str, param.choices))}"
    if isinstance(value, str):
        return None
    largest = upper_bound(param, earlier)
    if not param.min <= value <= largest:
        limit = f"{param.max} ({largest})" if isinstance(param.max, str) else largest
        allowed = f"at least {param.min}" if param.max is None else f"from {param.min} to {limit}"
        return f"is out of range: {name} must be {allowed}"
    return f"is not a multiple of {param.multiple_of}" if param.is_whole and value % param.multiple_of else None


def numbers(name: str, written: object, *, whole: bool) -> list[int | float]:
    """From a list, or from text such as `[128, 2^9]` or `128,512`."""
    if not isinstance(written, list | tuple):
        text = str(written).strip()
        inner = text[1:-1] if text[:1] + text[-1:] in ("[]", "()") else text
        written = inner.strip().removesuffix(",").split(",") if inner.strip() else []
    if not written:
        raise UserError(f"{name} is a list, and needs at least one number. Write it like [128,512]")
    return [number(name, each, whole=whole) for each in written]


def list_text(values: Sequence[object]) -> str:
    """A case holds a list as text, so that it can be a key, a CSV cell and an argument like any other value."""
    return f"[{','.join(map(str, values))}]"


def loose_case(listed: Sequence[Case], given: Mapping[str, object]) -> Case:
    """For a problem that declares no parameters. What is left out is as in the first listed case that fits."""
    known = list(dict.fromkeys(name for case in listed for name in case))
    for name in (name for name in given if name not in known):
        raise unknown("parameter", name, known)
    values = {name: loose_value(str(value)) for name, value in given.items()}
    fitting = [case for case in listed if values.items() <= case.items()]
    usual = {name: value for name, value in listed[0].items() if all(name in case for case in listed)}
    return next((case for case in fitting if case == values), fitting[0] if fitting else usual | values)


def loose_value(text: str) -> int | float | str:
    for whole in (False,) if "." in text else (True, False):
        with contextlib.suppress(UserError):
            return number("", text, whole=whole)
    return text


def is_dtype_name(name: str) -> bool:
    return name == "dtype" or name.endswith("_dtype")


def word(name: str, written: object) -> str:
    """A dtype has one spelling in a case, so that its rows match from run to run."""
    text = str(written).strip()
    if text.lower() in ("true", "false"):
        return text.lower()
    if not is_dtype_name(name):
        return text
    if (long := DTYPES.get(text.lower().removeprefix("torch."))) is None:
        raise unknown("dtype", text, [*_SHORT_DTYPES, *_PLAIN_DTYPES])
    return next((short for short, other in _SHORT_DTYPES.items() if other == long), long)


def upper_bound(param: Param, earlier: Case) -> int | float:
    if isinstance(param.max, str):
        bound = earlier[param.max]
        assert not isinstance(bound, str)
        return bound
    return math.inf if param.max is None else param.max


def number(name: str, written: object, *, whole: bool) -> int | float:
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
