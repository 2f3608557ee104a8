"""`kbench run` as a function."""

import gc
import traceback
from collections.abc import Collection, Iterable
from typing import Literal

from kbench.api import arguments
from kbench.api.arguments import CaseSpec, Name
from kbench.api.callers_gpus import callers_gpus
from kbench.engine.config import DEFAULTS, MethodChoice, RunConfig, checked_device, checked_tag, seed_or_random
from kbench.engine.progress import Progress
from kbench.problems.stress_kinds import DEFAULT_STRESS
from kbench.records.labels import repeated_flag
from kbench.records.schema import MODES, Method, Run, Settings
from kbench.selection.choices import chosen
from kbench.selection.select import Query
from kbench.text import encodable
from kbench.timing.methods import CACHES, METHODS
from kbench.workflows.run import run_on_device


def run(
    target: Name,
    *,
    impls: Name | Iterable[Name] = (),
    cases: CaseSpec | Iterable[CaseSpec] = (),
    device: str = "auto",
    cache: Literal["cold", "warm"] = "cold",
    constant: str | Iterable[str] = (),
    method: str | Iterable[str] = "held",
    mode: str | Iterable[str] | None = None,
    processes: int = DEFAULTS.processes,
    seed: int | None = None,
    timeout_s: float = DEFAULTS.timeout_s,
    tag: str | None = None,
    out: Name = arguments.RESULTS,
) -> Run:
    """Check and time an op, a suite or an impl file in worker processes, as `kbench run` does, and save the run.

    An impl that fails raises nothing: see each result's `status`.
    """
    written = arguments.text("target", target, "an op, a suite or an impl file")
    names = [arguments.text("an impl", each, "a name or a file") for each in arguments.several(impls)]
    specs = [arguments.case_spec(each) for each in arguments.several(cases)]
    timing = MethodChoice(
        # The default leaves the choice to a suite.
        () if method == Method().name else _names("method", method, METHODS),
        () if mode is None else _names("mode", mode, MODES),
        arguments.choice("cache", cache, *CACHES),
        tuple(arguments.text("constant", each, "an input's name") for each in arguments.several(constant)),
    )
    settings = Settings(
        seed=seed_or_random(None if seed is None else arguments.whole("seed", seed, 0, 2**53)),
        processes=arguments.whole("processes", processes, 3, 32),
        timeout_s=arguments.amount("timeout_s", timeout_s, zero=False),
        stress=DEFAULT_STRESS,
    )
    flags = [*repeated_flag("--impl", names), *repeated_flag("--case", specs), *timing.flags()]
    config = RunConfig(
        command=[encodable(word) for word in ("kbench", "run", written, *flags)],
        query=Query([written], names, specs),
        method=timing,
        settings=settings,
        # str() lets a torch.device through.
        device=checked_device(str(device)),
        out=arguments.folder(out),
        tag=None if tag is None else checked_tag(arguments.text("tag", tag, "a name")),
        callers_gpus=callers_gpus(),
    )
    progress = Progress(arguments.notice)
    try:
        return run_on_device(config, progress)
    except BaseException as error:
        # A notebook keeps the last traceback, and the frames in it would keep the dead workers' descriptors open.
        traceback.clear_frames(error.__traceback__)
        gc.collect()
        if progress.path and isinstance(error, KeyboardInterrupt):
            # What add_note() does, which Python 3.10 lacks.
            vars(error).setdefault("__notes__", []).append(f"What was measured is saved in {progress.path}")
        raise


def _names(kind: str, given: object, known: Collection[str]) -> tuple[str, ...]:
    return chosen(kind, [arguments.text(kind, each, "a name") for each in arguments.several(given)], known)
