"""Flags that several commands share."""

import dataclasses
import inspect
import math
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from kbench import amounts
from kbench.engine.config import DEFAULTS, MethodChoice, RunConfig, checked_tag, seed_or_random
from kbench.errors import UserError
from kbench.problems.stress_kinds import DEFAULT_STRESS, STRESS_LEVELS
from kbench.records.labels import DEFAULT_OUT, default_out
from kbench.records.schema import FORWARD, MODES, Method, Settings, SlurmOptions
from kbench.report.exports import EXPORTS
from kbench.selection.choices import chosen
from kbench.selection.select import Query
from kbench.text import StrEnum, encodable
from kbench.timing.methods import CACHES, METHODS

OutputFormat = Enum("OutputFormat", {name: name for name in ("table", *EXPORTS)}, type=StrEnum)  # type: ignore[misc]
TABLE = OutputFormat("table")
_CacheName = Enum("_CacheName", {name: name for name in CACHES}, type=StrEnum)  # type: ignore[misc]
_StressLevel = Enum("_StressLevel", {name: name for name in STRESS_LEVELS}, type=StrEnum)  # type: ignore[misc]

Sweeps = Annotated[
    list[str] | None,
    typer.Option(
        "--sweep",
        metavar="NAME=VALUES",
        help="size=2^16..2^26 doubles; add :x4 or :+1000 for another stride; or a list. Repeatable, for a grid.",
    ),
]
Targets = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="TARGET", help="An op, a suite, an impl file, or a GPU MODE or KernelBench problem.", show_default=False
    ),
]
Impls = Annotated[
    list[str] | None,
    typer.Option("--impl", metavar="IMPL", help="A name, a file, FILE.py:NAME or package.module:NAME. Repeatable."),
]
ImplNames = Annotated[list[str] | None, typer.Option("--impl", metavar="NAME", help="Only this impl. Repeatable.")]
OnlyOp = Annotated[str | None, typer.Argument(metavar="[OP]", help="Only this op.", show_default=False)]
Ops = Annotated[list[str] | None, typer.Option("--op", metavar="OP", help="Only this op. Repeatable.")]
Cases = Annotated[
    list[str] | None,
    typer.Option("--case", metavar="SPEC", help="size=4096,contention=90, an index, or last. Repeatable."),
]
Plot = Annotated[Path | None, typer.Option("--plot", metavar="FILE", help="Draw each impl's curve: PNG or SVG.")]
OneDevice = Annotated[str, typer.Option("--device", metavar="auto|cpu|cuda:N", help="Where to run.")]
Devices = Annotated[
    str, typer.Option("--device", metavar="auto|cpu|cuda:N|all|LIST", help="Where to run. Several share the cases.")
]
Partition = Annotated[str | None, typer.Option("--partition", metavar="NAME", help="Slurm: the partition.")]
Gpus = Annotated[
    str | None, typer.Option("--gpus", metavar="[TYPE:]N", help="Slurm: each job's GPU, or 0.  [default: 1]")
]
JobTime = Annotated[
    str | None, typer.Option("--time", metavar="TIME", help="Slurm: each job's limit, as 90m or 2h.  [default: 1h]")
]
Resume = Annotated[str | None, typer.Option("--resume", metavar="RUN", help="Finish an interrupted run.")]
Processes = Annotated[
    int, typer.Option("--processes", metavar="N", min=3, max=32, help="Worker processes to take samples from.")
]
Timeout = Annotated[
    float, typer.Option("--timeout", metavar="SECONDS", help="The limit for an impl's import, and for each call.")
]
Strict = Annotated[bool, typer.Option("--strict", help="Fail on correctness warnings too.")]
StrictVerdict = Annotated[bool, typer.Option("--strict", help="Exit 4 on an inconclusive row, and 1 on a warning.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
Jsonl = Annotated[bool, typer.Option("--jsonl", help="Print each result as a line of JSON as soon as it is known.")]
Jobs = Annotated[
    int,
    typer.Option("--jobs", metavar="N", min=1, max=64, help="Build and check N impls at once. One is timed at a time."),
]
Seeds = Annotated[int, typer.Option("--seeds", metavar="N", min=1, max=10_000, help="Input sets to check per case.")]
FormatChoice = Annotated[OutputFormat, typer.Option("--format", help="How to print it.")]


def _if_given(context: typer.Context, parameter: typer.CallbackParam, value: str) -> str | None:
    """The default must not take the place of a suite's own choice."""
    return value if given(context, [parameter.name or ""]) else None


def _in_root_unless_given(context: typer.Context, value: Path) -> Path:
    return value if given(context, ["out"]) else default_out()


Out = Annotated[
    Path, typer.Option("--out", metavar="DIR", help="The folder of saved runs.", callback=_in_root_unless_given)
]


@dataclass(frozen=True)
class MethodFlags:
    method: Annotated[
        str | None,
        typer.Option("--method", metavar="|".join(METHODS), help="The timing method, or a list.", callback=_if_given),
    ] = Method().name
    mode: Annotated[
        str | None,
        typer.Option("--mode", metavar="|".join(MODES), help="The passes of a call, or a list.", callback=_if_given),
    ] = FORWARD
    cache: Annotated[
        _CacheName, typer.Option("--cache", help="Flush L2 before each call, or start with the inputs in it.")
    ] = Method().cache  # type: ignore[assignment]
    constant: Annotated[
        list[str] | None, typer.Option("--constant", metavar="INPUT", help="Keep this input fixed, as weights are.")
    ] = None

    def parsed(self) -> MethodChoice:
        methods = () if self.method is None else chosen("method", self.method, METHODS)
        modes = () if self.mode is None else chosen("mode", self.mode, MODES)
        return MethodChoice(methods, modes, str(self.cache), tuple(self.constant or ()))


@dataclass(frozen=True)
class RunFlags:
    seed: Annotated[
        int | None,
        typer.Option("--seed", metavar="N", min=0, max=2**53, help="Seed of all inputs.  [default: a new one]"),
    ] = None
    stress: Annotated[
        _StressLevel, typer.Option("--stress", help="Also check on inputs derived from the op's own.")
    ] = DEFAULT_STRESS  # type: ignore[assignment]
    timeout: Timeout = DEFAULTS.timeout_s
    tag: Annotated[str | None, typer.Option("--tag", metavar="NAME", help="A name to find this run by.")] = None
    out: Out = DEFAULT_OUT

    def config(self, query: Query, device: str, method: MethodChoice, settings: Settings) -> RunConfig:
        seed, timeout_s = seed_or_random(self.seed), seconds("--timeout", self.timeout)
        return RunConfig(
            command=command_line(),
            query=query,
            method=method,
            settings=msgspec.structs.replace(settings, seed=seed, timeout_s=timeout_s, stress=str(self.stress)),
            device=device,
            out=self.out,
            tag=checked_tag(self.tag),
        )


@dataclass(frozen=True)
class SlurmFlags:
    slurm: Annotated[bool, typer.Option("--slurm", help="Send the cases to Slurm as a job array.")] = False
    partition: Partition = None
    gpus: Gpus = None
    time: JobTime = None
    shards: Annotated[
        int | None, typer.Option("--shards", metavar="N", min=1, max=1000, help="Slurm: how many jobs.  [default: 4]")
    ] = None

    def parsed(self, device: str) -> SlurmOptions | None:
        if not self.slurm:
            for name in (name for name in ("partition", "gpus", "time", "shards") if getattr(self, name) is not None):
                raise UserError(f"--{name} goes with --slurm")
            return None
        if device not in ("auto", "cpu", "cuda"):
            raise UserError(f"--device {device} cannot go with --slurm, which chooses the GPUs")
        if self.partition is not None and not re.fullmatch(r"[\w.,+-]+", self.partition):
            raise UserError(f"--partition '{self.partition}': that is no name of a partition")
        if self.gpus is not None and not re.fullmatch(r"([\w.+-]+:)?[0-9]{1,3}", self.gpus):
            raise UserError(f"--gpus '{self.gpus}': give a number, or a type and a number such as h100:1")
        usual = SlurmOptions()
        minutes = usual.minutes if self.time is None else math.ceil(amounts.duration_s("--time", self.time, "m") / 60)
        gpus = "0" if device == "cpu" else self.gpus or usual.gpus
        return SlurmOptions(self.shards or usual.shards, self.partition, gpus, minutes)


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """A parameter whose type is one of the dataclasses above stands for its fields, since typer takes a flat list."""
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
        flat += inspect.signature(groups[name]).parameters.values() if name in groups else [parameter]

    def flattened(**given: Any) -> None:
        grouped = {
            name: group(*(given.pop(each.name) for each in dataclasses.fields(group))) for name, group in groups.items()
        }
        command(**given, **grouped)

    signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])
    flattened.__signature__, flattened.__doc__ = signature, command.__doc__  # type: ignore[attr-defined]
    flattened.__annotations__ = {each.name: each.annotation for each in flat}
    return flattened


def query(
    targets: list[str] | None, impls: list[str] | None, cases: list[str] | None, sweeps: list[str] | None = None
) -> Query:
    """With no target, an impl's file has to say which op it is for."""
    targets = targets or [each for each in impls or [] if each.endswith(".py")]
    if not targets:
        raise UserError("name an op, a suite or an impl file. `kbench list` shows what there is.")
    return Query(targets, impls or [], cases or [], sweeps or [])


def devices(written: str) -> str:
    """A list may hold bare numbers, as CUDA_VISIBLE_DEVICES does."""
    parts = [re.sub(r"^(?=[0-9])", "cuda:", part.strip().lower()) for part in written.split(",")]
    if not re.fullmatch(r"auto|all|cuda|cpu(,cpu)*|cuda:[0-9]{1,4}(,cuda:[0-9]{1,4})*", ",".join(parts)):
        raise UserError(f"--device {written}: choose auto, cpu, cuda:N, all, or a list such as cuda:0,cuda:2")
    return ",".join(parts)


def seconds(flag: str, value: float) -> float:
    if not 0 < value < math.inf:
        raise UserError(f"{flag} {value:g}: give a number of seconds above 0")
    return value


def given(context: typer.Context, names: Iterable[str]) -> list[str]:
    """Those of the parameters that the user wrote on the command line."""
    return [name for name in names if getattr(context.get_parameter_source(name), "name", None) == "COMMANDLINE"]


def refuse_together(flag: str, reason: str, **others: object) -> None:
    """`others` is each flag's name, and whether it was given too."""
    for name in (name for name, is_given in others.items() if is_given):
        raise UserError(f"{flag} {reason}, so it cannot go with --{name}")


def refuse_with_resume(context: typer.Context, allowed: set[str]) -> None:
    """A resumed run takes all else from its file."""
    for name in given(context, sorted(context.params.keys() - allowed)):
        what = "a target" if name in ("targets", "suite") else f"--{name}"
        raise UserError(f"--resume keeps the run's own selection and method, so it cannot go with {what}")


def command_line() -> list[str]:
    return ["kbench", *map(encodable, sys.argv[1:])]
