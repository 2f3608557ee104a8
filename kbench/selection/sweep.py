"""Turn `--sweep` into cases."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

from kbench.errors import UserError
from kbench.problems.cases import MAX_CASES, number, parse_assignments

_SWEEP = re.compile(r"\s*([^\W\d]\w*)\s*=(.*)", re.DOTALL)
_RANGE = re.compile(r"([^:]+?)\.\.([^:]+)(?::(.*))?", re.DOTALL)
_LIST = re.compile(r"\[[^\]]*\]")
_FORMS = "size=2^16..2^26, size=2^16..2^26:x4, size=1000..5000:+500 or size=1000,4096,2^20"


def swept_specs(cases: Sequence[str], sweeps: Sequence[str], multiples: Mapping[str, int] | None = None) -> list[str]:
    """Every combination of the swept values, laid over each of `cases`. A range keeps to a parameter's multiples."""
    axes: dict[str, list[str]] = {}
    for written in sweeps:
        try:
            name, values = _axis(written, multiples or {})
        except UserError as error:
            raise UserError(f"--sweep '{written}': {error}") from None
        if name in axes:
            raise UserError(f"--sweep names {name} twice. Join the two with a comma: {name}=1..8,100")
        axes[name] = values
    bases = [_base(spec) for spec in cases] or [{}]
    if (count := len(bases) * math.prod(map(len, axes.values()))) > MAX_CASES:
        raise UserError(f"--sweep gives {count:,} cases, and the limit is {MAX_CASES:,}")
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return [",".join(map("=".join, (base | point).items())) for base in bases for point in points]


def _base(spec: str) -> dict[str, str]:
    try:
        return parse_assignments(spec)
    except UserError as error:
        # What an index stands for depends on the device, which is not known yet.
        problem = error if re.search("[=:]", spec) else "with --sweep, write the other parameters as name=value pairs"
        raise UserError(f"--case '{spec}': {problem}") from None


def _axis(written: str, multiples: Mapping[str, int]) -> tuple[str, list[str]]:
    match = _SWEEP.fullmatch(written)
    if not match:
        raise UserError(f"write it like {_FORMS}")
    name = match[1]
    values: list[str] = []
    if "=" in match[2]:
        raise UserError("give each parameter a --sweep of its own, and those that stay fixed in --case")
    # Nobody writes 24 as 024. Whether 16,384 is one value or two cannot be told, and it is taken as two.
    if grouped := re.search(r"(?<!\d)(?<!\d\.)\d{1,3}(,\d{3})*,0\d\d(,\d{3})*(?!\d)", _LIST.sub("", match[2])):
        raise UserError(f"a comma separates values, so write {grouped[0]} as {grouped[0].replace(',', '')}")
    for item in map(str.strip, re.split(r",(?![^\[]*\])", match[2])):
        if "..." not in item and (span := _RANGE.fullmatch(item)):
            points = list(itertools.islice(_range(name, span[1], span[2], span[3]), MAX_CASES + 1))
            values += _rounded(points, multiples.get(name, 1))
        elif not item or ".." in item or ":" in item:
            problem = f"'{item}' is neither a value nor a range" if item else "a value is missing"
            raise UserError(f"{problem}. Write it like {_FORMS}")
        else:
            values.append(item)
        if len(values) > MAX_CASES:
            raise UserError(f"that is more than the limit of {MAX_CASES:,} cases")
    return name, list(dict.fromkeys(values))


def _range(name: str, start: str, end: str, stride: str | None) -> Iterator[str]:
    first, last = _number(name, start), _number(name, end)
    if first > last:
        raise UserError(f"the range runs backwards. Write {end.strip()}..{start.strip()}")
    stride = "x2" if stride is None else stride.strip()
    if stride[:1] not in ("x", "+") or not stride[1:]:
        raise UserError("after the colon comes a factor such as x4, or a step such as +1000")
    adds = stride[0] == "+"
    amount = _number("step" if adds else "factor", stride[1:])
    if amount <= (0 if adds else 1):
        raise UserError("the step must be above 0" if adds else "the factor must be above 1")
    if not adds and first <= 0:
        raise UserError(f"a range that multiplies must start above 0. Give a step: {start}..{end}:+10")
    # A factor such as 1.5 must still give whole sizes.
    whole = not adds and "." not in start + end and first == int(first) and last == int(last)
    value = first
    while value < last:
        yield _text(Decimal(round(value)) if whole else value)
        value = value + amount if adds else value * amount
    yield _text(last)


def _rounded(points: list[str], unit: int) -> list[str]:
    if unit == 1:
        return points
    counts = [Decimal(each) / unit for each in points]
    low, high = math.ceil(counts[0]), math.floor(counts[-1])
    if low > high:
        raise UserError(f"no multiple of {unit} lies in that range")
    return [str(unit * min(max(round(count), low), high)) for count in counts]


def _number(name: str, written: str) -> Decimal:
    """In any of the ways that a case may write one."""
    try:
        value = number(name, written, whole=True)
    except UserError:
        value = number(name, written, whole=False)
    return Decimal(str(value))


def _text(value: Decimal) -> str:
    return f"{value.normalize():f}"
