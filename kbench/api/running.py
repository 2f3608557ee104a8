"""`kbench run` as a function."""

import contextlib
import gc
import sys
import traceback
from collections.abc import Iterable
from typing import Literal

from kbench.api import arguments
from kbench.api.arguments import CaseSpec, Name
from kbench.cli import options
from kbench.engine.context import Notices, Order, start_run
from kbench.engine.plan import check_method
from kbench.errors import UserError
from kbench.records import store
from kbench.records.results import device_findings
from kbench.records.schema import Method, Result, Run, Settings, Telemetry, method_flags
from kbench.selection.select import select
from kbench.text import encodable


def run(
    target: Name,
    *,
    impls: Name | Iterable[Name] = (),
    cases: CaseSpec | Iterable[CaseSpec] = (),
    device: str = "auto",
    cache: Literal["cold", "warm"] = "cold",
    constant: str | Iterable[str] = (),
    method: Literal["held", "leaderboard"] = "held",
    processes: int = options.DEFAULTS.processes,
    seed: int | None = None,
    timeout_s: float = options.DEFAULTS.timeout_s,
    tag: str | None = None,
    out: Name = "results",
) -> Run:
    """Check and time an op, a suite or an impl file in worker processes, as `kbench run` does, and save the run.

    An impl that fails raises nothing: see each result's `status`.
    """
    written = arguments.text("target", target, "an op, a suite or an impl file")
    names = [arguments.text("an impl", each, "a name or a file") for each in arguments.several(impls)]
    specs = [arguments.case_spec(each) for each in arguments.several(cases)]
    timing = Method(
        arguments.choice("method", method, "held", "leaderboard"),
        arguments.choice("cache", cache, "cold", "warm"),
        tuple(arguments.text("constant", each, "an input's name") for each in arguments.several(constant)),
    )
    settings = Settings(
        seed=options.seed(None if seed is None else arguments.whole("seed", seed, 0, 2**53)),
        processes=arguments.whole("processes", processes, 3, 32),
        timeout_s=arguments.amount("timeout_s", timeout_s, zero=False),
    )
    label = None if tag is None else options.tag(arguments.text("tag", tag, "a name"))
    flags = [
        word for flag, values in (("--impl", names), ("--case", specs)) for each in values for word in (flag, each)
    ]
    command = [encodable(word) for word in ("kbench", "run", written, *flags, *method_flags(timing))]
    # str() lets a torch.device through.
    order = Order("run", command, timing, settings, options.device(str(device)), arguments.folder(out), label)
    selections = select([written], names, specs)
    check_method(timing, selections)

    observer = _Observer(_callers_cards())
    try:
        start_run(order, selections, observer)
    except BaseException as error:
        _leave(error, observer.run, order)
        raise
    assert observer.run
    return observer.run


class _Observer(Notices):
    def __init__(self, callers_cards: list[str]) -> None:
        super().__init__(arguments.notice)
        self._callers_cards = callers_cards

    def finished(self, result: Result) -> None:
        uuid = self.run and self.run.environment.uuid
        if uuid and uuid.endswith(tuple(self._callers_cards)):
            # One other process on the card is then the caller, which is waiting here. The next save has the change.
            only_the_caller = device_findings(Telemetry(gpu_processes=1), own_processes=0)
            result.findings = [finding for finding in result.findings if finding not in only_the_caller]


def _callers_cards() -> list[str]:
    """The UUIDs of the cards that this process has open, once its queued work on them is done."""
    uuids = []
    # Another thread may be half-way through importing torch.
    if getattr(sys.modules.get("torch.cuda"), "is_initialized", lambda: False)():
        torch = sys.modules["torch"]
        for index in filter(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count())):
            uuids.append(str(torch.cuda.get_device_properties(index).uuid))
            with contextlib.suppress(RuntimeError):  # A fault in the caller's context does not reach the workers.
                torch.cuda.synchronize(index)
    return uuids


def _leave(error: BaseException, begun: Run | None, order: Order) -> None:
    # A notebook keeps the last traceback, and the frames in it would keep the dead workers' descriptors open.
    traceback.clear_frames(error.__traceback__)
    gc.collect()
    if begun and isinstance(error, KeyboardInterrupt):
        path = order.out / f"{begun.id}.json"
        with contextlib.suppress(UserError):
            store.save(begun, path)
        error.add_note(f"What was measured is saved in {path}")
