"""What a run is asked to do, and the rules for those of its parts that users write."""

import re
import secrets
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import msgspec

from kbench.errors import UserError
from kbench.records.labels import DEFAULT_OUT, RUN_NAMES, is_revision
from kbench.records.schema import FORWARD, QUICK, Method, Settings
from kbench.selection.select import Query
from kbench.text import encodable
from kbench.timing.methods import method_flags, timing_method

DEFAULTS = Settings()

_QUICK_SAMPLES = 10
_WATCH_SAMPLES = 30


@dataclass(frozen=True)
class MethodChoice:
    """Each impl gets a job for each method and mode. Where none is named here, a suite's own apply."""

    methods: tuple[str, ...] = ()
    modes: tuple[str, ...] = ()
    cache: str = Method().cache
    constant: tuple[str, ...] = ()

    def flags(self) -> list[str]:
        lists = (("--method", self.methods, Method().name), ("--mode", self.modes, FORWARD))
        named = [word for flag, names, usual in lists if {*names} - {usual} for word in (flag, ",".join(names))]
        return named + method_flags(Method(cache=self.cache, constant=self.constant))


def choice_of(method: Method, mode: str) -> MethodChoice:
    """That measures as a stored row was measured."""
    return MethodChoice((timing_method(method).name,), (mode,), method.cache, method.constant)


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    kind: str = "run"
    # The command line, for the record.
    command: list[str] = field(default_factory=list)
    query: Query = field(default_factory=Query)
    method: MethodChoice = field(default_factory=MethodChoice)
    settings: Settings = field(default_factory=Settings)
    device: str = "auto"
    out: Path = DEFAULT_OUT
    tag: str | None = None
    # What is kept of each timed row's trace: nothing, its kernels (on a GPU), or all of it (on any device).
    trace: Literal["off", "kernels", "full"] = "kernels"
    with_roofline: bool = True
    # Keeps apart the logs of processes that work on one run side by side.
    log_suffix: str = ""
    # The UUIDs of the GPUs that the calling process has open. It waits for the run, so it is no other user of them.
    callers_gpus: tuple[str, ...] = ()
    # Its workers are started ahead of time, for impls that are not known yet.
    keeps_idle_workers: bool = False
    watches: bool = False

    @property
    def starts_many_workers(self) -> bool:
        return self.keeps_idle_workers or self.settings.jobs > 1

    @property
    def most_samples(self) -> int | None:
        """For each process, where an answer is wanted sooner than the method would stop."""
        return _QUICK_SAMPLES if self.kind == QUICK else _WATCH_SAMPLES if self.watches else None

    @property
    def timed(self) -> bool:
        return self.kind != "test"


def for_screening(config: RunConfig) -> RunConfig:
    """`--quick`. It drops no check."""
    return replace(config, kind=QUICK, settings=msgspec.structs.replace(config.settings, processes=1))


def checked_device(written: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", written.strip().lower()):
        raise UserError(f"--device {written}: choose auto, cpu or cuda:N")
    return written.strip().lower()


def checked_tag(written: str | None) -> str | None:
    if written is not None and (written in RUN_NAMES or not written.strip() or is_revision(written)):
        raise UserError(f"--tag '{written}': that name has a meaning of its own. Choose another.")
    return written and encodable(written)


def seed_or_random(seed: int | None) -> int:
    # A new seed for every run leaves nothing for a kernel to remember on disk.
    return secrets.randbelow(10**9) if seed is None else seed
