"""Percentages, durations and sizes, as users write them in flags and in suite files."""

import math
import re

from kbench.errors import UserError

_UNITS_S = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_MAX_S = 366 * _UNITS_S["d"]


def percent(what: str, written: str | float) -> float:
    text = str(written)
    try:
        value = float(text.strip().removesuffix("%"))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise UserError(f"{what} {text}: give a percentage, such as 2%")
    if 0 < value < 1 and "%" not in text:
        raise UserError(f"{what} {text} could mean {value:g}% or {100 * value:g}%. Write the % sign.")
    return value


def size_bytes(what: str, written: str) -> int:
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) *(?:([kmgt])i?)?b?", written.strip().lower())
    if not match:
        raise UserError(f"{what} {written}: give a size, such as 500K, 64M or 2G")
    return int(float(match[1]) * (1 << 10 * " kmgt".index(match[2] or " ")))


def duration_s(what: str, written: str | float, bare_unit: str = "s") -> float:
    text = str(written).strip().lower()
    parts = re.findall(r"([0-9]*\.?[0-9]+) *(min|[smhd]|$) *", text)
    if clock := re.fullmatch(r"([0-9]+):([0-9]+):([0-9]+)", text):
        parts = list(zip(clock.groups(), "hms", strict=True))
    elif "".join(map("".join, parts)) != text.replace(" ", ""):
        parts = []
    seconds = sum(float(number) * _UNITS_S[unit or bare_unit] for number, unit in parts)
    if not 0 < seconds <= _MAX_S:
        raise UserError(f"{what} {written}: give a time above 0 and under a year, such as 90s, 30m or 1h30m")
    return seconds
