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

from kbench import amounts
from kbench.errors import UserError
from kbench.records.schema import Method, Settings, Slurm, is_revision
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
    list[str] | None,
    typer.Argument(
        metavar="TARGET", help="An op, a suite, an impl file, or a GPU MODE or KernelBench problem.", show_default=False
    ),
]
Impls = Annotated[list[str] | None, typer.Option("--impl", metavar="NAME|FILE", help="Only this impl. Repeatable.")]
ImplNames = Annotated[list[str] | None, typer.Option("--impl", metavar="NAME", help="Only this impl. Repeatable.")]
Op = Annotated[str | None, typer.Argument(metavar="[OP]", help="Only this op.", show_default=False)]
Cases = Annotated[
    list[str] | None,
    typer.Option("--case", metavar="SPEC", help="size=4096,contention=90, an index, or last. Repeatable."),
]
Sweeps = Annotated[
    list[str] | None,
    typer.Option(
        "--sweep",
        metavar="NAME=VALUES",
        help="size=2^16..2^26 doubles; add :x4 or :+1000 for another stride; or a list. Repeatable, for a grid.",
    ),
]
Plot = Annotated[Path | None, typer.Option("--plot", metavar="FILE", help="Draw each impl's curve: PNG or SVG.")]
Watch = Annotated[bool, typer.Option("--watch", help="Check and time again on each save, until Ctrl-C.")]
Device = Annotated[str, typer.Option("--device", metavar="auto|cpu|cuda:N", help="Where to run.")]
Devices = Annotated[
    str, typer.Option("--device", metavar="auto|cpu|cuda:N|all|LIST", help="Where to run. Several share the cases.")
]
OnSlurm = Annotated[bool, typer.Option("--slurm", help="Send the cases to Slurm as a job array.")]
Partition = Annotated[str | None, typer.Option("--partition", metavar="NAME", help="Slurm: the partition.")]
Gpus = Annotated[
    str | None, typer.Option("--gpus", metavar="[TYPE:]N", help="Slurm: each job's GPU, or 0.  [default: 1]")
]
JobTime = Annotated[
    str | None, typer.Option("--time", metavar="TIME", help="Slurm: each job's limit, as 90m or 2h.  [default: 1h]")
]
Shards = Annotated[
    int | None, typer.Option("--shards", metavar="N", min=1, max=1000, help="Slurm: how many jobs.  [default: 4]")
]
Resume = Annotated[str | None, typer.Option("--resume", metavar="RUN", help="Finish an interrupted run.")]
Processes = Annotated[
    int, typer.Option("--processes", metavar="N", min=3, max=32, help="Worker processes to take samples from.")
]
Timeout = Annotated[
    float, typer.Option("--timeout", metavar="SECONDS", help="The limit for an impl's import, and for each call.")
]
Strict = Annotated[bool, typer.Option("--strict", help="Fail on findings that put correctness in doubt.")]
StrictVerdict = Annotated[bool, typer.Option("--strict", help="Exit 4 on an inconclusive row, and 1 on a doubt.")]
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


def devices(written: str) -> str:
    """A list may hold bare numbers, as CUDA_VISIBLE_DEVICES does."""
    parts = [re.sub(r"^(?=[0-9])", "cuda:", part.strip().lower()) for part in written.split(",")]
    if not re.fullmatch(r"auto|all|cuda|cpu(,cpu)*|cuda:[0-9]{1,4}(,cuda:[0-9]{1,4})*", ",".join(parts)):
        raise UserError(f"--device {written}: choose auto, cpu, cuda:N, all, or a list such as cuda:0,cuda:2")
    return ",".join(parts)


def slurm(
    wanted: bool, device: str, partition: str | None, gpus: str | None, time: str | None, shards: int | None
) -> Slurm | None:
    given = {"--partition": partition, "--gpus": gpus, "--time": time, "--shards": shards}
    if not wanted:
        for flag in (flag for flag, value in given.items() if value is not None):
            raise UserError(f"{flag} goes with --slurm")
        return None
    if device not in ("auto", "cpu", "cuda"):
        raise UserError(f"--device {device} cannot go with --slurm, which chooses the cards")
    if partition is not None and not re.fullmatch(r"[\w.,+-]+", partition):
        raise UserError(f"--partition '{partition}': that is no name of a partition")
    if gpus is not None and not re.fullmatch(r"([\w.+-]+:)?[0-9]{1,3}", gpus):
        raise UserError(f"--gpus '{gpus}': give a number, or a type and a number such as h100:1")
    usual = Slurm()
    minutes = usual.minutes if time is None else math.ceil(amounts.duration_s("--time", time, "m") / 60)
    return Slurm(shards or usual.shards, partition, "0" if device == "cpu" else gpus or usual.gpus, minutes)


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


def refuse_with_resume(context: typer.Context, allowed: set[str]) -> None:
    """A resumed run takes all else from its file."""
    for name in given(context, sorted(context.params.keys() - allowed)):
        what = "a target" if name in ("targets", "suite") else f"--{name}"
        raise UserError(f"--resume keeps the run's own selection and method, so it cannot go with {what}")


def refuse_with_watch(device: str, *, slurm: bool, resume: bool, as_json: bool) -> None:
    if resume:
        raise UserError("--watch starts a new run on each save, so it cannot go with --resume")
    if slurm:
        raise UserError("--watch measures on this machine, so it cannot go with --slurm. Start it under `srun --pty`.")
    if device == "all" or "," in device:
        raise UserError(f"--watch compares versions on one card, so it cannot go with --device {device}")
    if as_json:
        raise UserError(
            "--json prints one document, and --watch has no end. Read each round with `kbench show --json`."
        )


def out_flag(out: Path) -> list[str]:
    return [] if out == RESULTS else ["--out", encodable(str(out))]


def tag(written: str | None) -> str | None:
    if written is not None and (written in ("latest", "baseline") or not written.strip() or is_revision(written)):
        raise UserError(f"--tag '{written}': that name has a meaning of its own. Choose another.")
    return written and encodable(written)


def targets(written: list[str] | None, impls: list[str] | None) -> list[str]:
    """With no target, an impl's file has to say which op it is for."""
    written = written or [each for each in impls or [] if each.endswith(".py")]
    if not written:
        raise UserError("name an op, a suite or an impl file. `kbench list` shows what there is.")
    return written


def command_line() -> list[str]:
    return ["kbench", *map(encodable, sys.argv[1:])]
