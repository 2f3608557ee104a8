"""`kbench nightly`: one run at a time, within a time budget. However it ends, its verdict is saved and passed on."""

import contextlib
import fcntl
import os
import shlex
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import msgspec

from kbench.engine.config import MethodChoice, RunConfig
from kbench.engine.execute import Steps
from kbench.engine.plan import new_run
from kbench.engine.progress import Progress
from kbench.errors import NoAnswer, Stopped, UserError, os_error_text
from kbench.records import store
from kbench.records.labels import repeated_flag
from kbench.records.schema import Environment, Nightly, Run, SlurmOptions
from kbench.records.store import Entries
from kbench.selection.select import Query
from kbench.selection.suites import suite_files, suite_path
from kbench.system.project import from_root
from kbench.text import counted, encodable
from kbench.workflows.dispatch import resume_run, start_run
from kbench.workflows.nightly.delivery import (
    Delivery,
    NightlyOutcome,
    deliver,
    deliver_failure,
    is_news,
    withdraw_verdict,
)
from kbench.workflows.nightly.preconditions import require_baseline, require_case_lists, require_gpu_as_before
from kbench.workflows.nightly.remeasure import measure_and_confirm, rows_to_remeasure
from kbench.workflows.nightly.rules import nightly_rules
from kbench.workflows.nightly.stored import last_judged, prune
from kbench.workflows.nightly.verdicts import conclude

_STEPS = Steps(measure=measure_and_confirm)


@dataclass(frozen=True)
class NightlyConfig:
    # Its query has one target, the suite.
    run: RunConfig
    slurm: SlurmOptions | None = None
    # These three come before the suite's own.
    threshold_pct: float | None = None
    budget_s: float | None = None
    keep: int | None = None
    needs_baseline: bool = False
    delivery: Delivery = field(default_factory=Delivery)


class _OutOfTime(BaseException):
    """No Exception, so that nothing on the way takes it for an impl's failure."""


def run_nightly(config: NightlyConfig, progress: Progress) -> NightlyOutcome:
    query, out = config.run.query, config.run.out
    nightly = Nightly(suite=_suite_name(query, config.run.method))

    def begin(run: Run) -> None:
        run.night, entries = nightly, store.entries(out)
        if config.run.device in ("auto", "all") and not config.slurm:
            require_gpu_as_before(run, entries, out)
        if config.needs_baseline:
            require_baseline(run, entries, out)
        require_case_lists(run, entries, query.targets[0])

    def measure() -> None:
        # A suite that no longer loads is a verdict too, and someone has to hear of it.
        rules = nightly_rules(query.targets[0])
        nightly.thresholds = rules.thresholds | ({} if config.threshold_pct is None else {"": config.threshold_pct})
        nightly.everything = rules.everything and not (query.impls or query.cases)
        nightly.budget_s, nightly.keep = config.budget_s or rules.budget_s, config.keep or rules.keep
        with _within(nightly.budget_s):
            start_run(replace(config.run, kind="nightly"), config.slurm, progress, replace(_STEPS, begin=begin))

    return _measure_and_deliver(nightly, measure, config, progress)


def resume_nightly(run: Run, path: Path, config: NightlyConfig, progress: Progress) -> NightlyOutcome:
    """Of the config, only the device, the budget and the delivery apply."""
    assert run.night
    run.night.budget_s = config.budget_s

    def measure() -> None:
        unfinished = partial(rows_to_remeasure, out=path.parent, warn=progress.notice)
        with _within(config.budget_s):
            resume_run(run, path, config.run.device, progress, _STEPS, unfinished)

    return _measure_and_deliver(run.night, measure, replace(config, run=replace(config.run, out=path.parent)), progress)


def not_run(
    suite: str, command: list[str], error: UserError | NoAnswer, delivery: Delivery, progress: Progress
) -> NightlyOutcome:
    """For a run that can save nothing. Nothing then says that this was reported, so it is reported every time."""
    return deliver_failure(NightlyOutcome(_not_started(suite, command)), error, delivery, progress)


def _measure_and_deliver(
    nightly: Nightly, measure: Callable[[], None], config: NightlyConfig, progress: Progress
) -> NightlyOutcome:
    out, delivery = config.run.out, config.delivery
    outcome = NightlyOutcome(_not_started(nightly.suite, config.run.command))
    withdraw_verdict(outcome.run, delivery)
    # A run that is resumed has had a verdict of its own.
    before = msgspec.structs.replace(nightly) if nightly.exit_code is not None else None
    try:
        store.check_writable(out)
        with _only_one_in(out):
            ending = _attempt(measure, progress)
            run, entries = progress.run or outcome.run, store.entries(out)
            outcome = _judged(run, ending, entries, progress)
            assert run.night
            before = before or last_judged(entries, run)
            news = bool(delivery.notify and is_news(run.night, before))
            run.night.unreported = news or bool(before and before.unreported)
            # A mistyped name leaves no file behind.
            outcome.path = progress.path or (store.run_path(out, run) if before or delivery.notify else None)
            deliver(outcome, delivery, progress)
            if run.night.keep and run.complete and (removed := prune(store.entries(out), run, run.night.keep)):
                progress.notice(f"Removed {counted(removed, 'old nightly run')}.")
    except (UserError, NoAnswer) as error:
        return deliver_failure(outcome, error, delivery, progress)
    except OSError as error:
        return deliver_failure(outcome, UserError(os_error_text(error)), delivery, progress)
    return outcome


def _not_started(suite: str, command: list[str]) -> Run:
    run = new_run(RunConfig(kind="nightly", command=command), Environment(), [])
    run.night = Nightly(suite=suite)
    return run


def _attempt(measure: Callable[[], None], progress: Progress) -> BaseException | None:
    with progress.showing():
        try:
            measure()
        except (UserError, _OutOfTime, Stopped) as ending:
            return ending
        except OSError as error:
            return UserError(os_error_text(error))
    return None


def _judged(run: Run, ending: BaseException | None, entries: Entries, progress: Progress) -> NightlyOutcome:
    comparison, nightly = None, run.night
    assert nightly
    try:
        comparison = conclude(run, entries, progress.warn) if progress.run else None
    except UserError as error:
        ending = ending or error
    nightly.problem = None
    if isinstance(ending, UserError):
        nightly.exit_code = 1 if comparison and nightly.exit_code == 1 else 2
        nightly.problem = encodable(str(ending))
    elif ending and not run.complete:
        nightly.exit_code = nightly.exit_code or 4
        nightly.problem = "it was stopped" if isinstance(ending, Stopped) else "its time budget ran out"
    return NightlyOutcome(run, comparison, error=ending if isinstance(ending, UserError | Stopped) else None)


def _suite_name(query: Query, method: MethodChoice) -> str:
    """Runs of one name follow each other. One that was narrowed for a quick look is no news about the whole suite."""
    (suite,) = query.targets
    if path := suite_path(suite):
        is_named = suite_files().get(path.stem) == Path(os.path.abspath(path))  # noqa: PTH100
        suite = path.stem if is_named else from_root(path.absolute())
    flags = [*repeated_flag("--impl", query.impls), *repeated_flag("--case", query.cases), *method.flags()]
    return encodable(f"{suite} {shlex.join(flags)}".strip())


@contextlib.contextmanager
def _only_one_in(folder: Path) -> Iterator[None]:
    """The kernel drops the lock when this process ends, however it ends."""
    path = folder / ".night.lock"
    # NFS locks only a file that is open for writing. Elsewhere reading is enough, which another user's file allows.
    flags = (os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY) if path.exists() else os.O_RDWR | os.O_CREAT
    descriptor = os.open(path, flags)
    try:
        with contextlib.suppress(OSError):
            os.fchmod(descriptor, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise NoAnswer(f"another nightly run is still running in {folder}, so this one measured nothing.") from None
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _within(budget_s: float | None) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise _OutOfTime

    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, budget_s or 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
