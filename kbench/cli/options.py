"""Flags that several commands share."""

import math
import re
import secrets
import sys
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from kbench.errors import UserError
from kbench.records.schema import Method, Settings, is_revision
from kbench.text import encodable

DEFAULTS = Settings()
RESULTS = Path("results")


class CacheName(StrEnum):
    cold = "cold"
    warm = "warm"


class MethodName(StrEnum):
    held = "held"
    leaderboard = "leaderboard"


class Format(StrEnum):
    table = "table"
    markdown = "markdown"
    csv = "csv"
    json = "json"


Targets = Annotated[
    list[str] | None, typer.Argument(metavar="TARGET", help="An op, a suite or an impl file.", show_default=False)
]
Impls = Annotated[list[str] | None, typer.Option("--impl", metavar="NAME|FILE", help="Only this impl. Repeatable.")]
Cases = Annotated[
    list[str] | None,
    typer.Option("--case", metavar="SPEC", help="size=4096,contention=90, an index, or last. Repeatable."),
]
Device = Annotated[str, typer.Option("--device", metavar="auto|cpu|cuda:N", help="Where to run.")]
Timeout = Annotated[
    float, typer.Option("--timeout", metavar="SECONDS", help="The limit for an impl's import, and for each call.")
]
Strict = Annotated[bool, typer.Option("--strict", help="Fail on findings that put correctness in doubt.")]
Tag = Annotated[str | None, typer.Option("--tag", metavar="NAME", help="A name to find this run by.")]
Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder of saved runs.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
Seed = Annotated[
    int | None,
    typer.Option("--seed", metavar="N", min=0, max=2**53, help="Seed of all inputs.  [default: a new one]"),
]
Seeds = Annotated[int, typer.Option("--seeds", metavar="N", min=1, max=10_000, help="Input sets to check per case.")]
Cache = Annotated[CacheName, typer.Option("--cache", help="Flush L2 before each call, or start with the inputs in it.")]
Constant = Annotated[
    list[str] | None, typer.Option("--constant", metavar="INPUT", help="Keep this input fixed, as weights are.")
]
TimingMethod = Annotated[MethodName, typer.Option("--method", help="kbench's own method, or GPU MODE's.")]
FormatChoice = Annotated[Format, typer.Option("--format", help="How to print it.")]


def device(written: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", written.strip().lower()):
        raise UserError(f"--device {written}: choose auto, cpu or cuda:N")
    return written.strip().lower()


def method(name: MethodName, cache: CacheName, constant: list[str] | None) -> Method:
    return Method(name.value, cache.value, tuple(constant or ()))


def seed(written: int | None) -> int:
    # A new seed for every run leaves nothing for a kernel to remember on disk.
    return secrets.randbelow(10**9) if written is None else written


def seconds(flag: str, value: float) -> float:
    if not 0 < value < math.inf:
        raise UserError(f"{flag} {value:g}: give a number of seconds above 0")
    return value


def given(context: typer.Context, names: Iterable[str]) -> list[str]:
    """Those of the parameters that the user wrote on the command line."""
    return [name for name in names if getattr(context.get_parameter_source(name), "name", None) == "COMMANDLINE"]


def tag(written: str | None) -> str | None:
    if written is not None and (written in ("latest", "baseline") or not written.strip() or is_revision(written)):
        raise UserError(f"--tag '{written}': that name has a meaning of its own. Choose another.")
    return written and encodable(written)


def targets(written: list[str] | None) -> list[str]:
    if not written:
        raise UserError("name an op, a suite or an impl file. `kbench list` shows what there is.")
    return written


def command_line() -> list[str]:
    return ["kbench", *map(encodable, sys.argv[1:])]
