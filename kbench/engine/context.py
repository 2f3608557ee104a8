"""A whole run: find the device, plan the jobs, and save each result as it arrives."""

import contextlib
import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import msgspec

from kbench.engine.job_runner import Measurer, Site
from kbench.engine.jobs import fuzz_job, planned_rows, run_job
from kbench.engine.launchers.fork import fork_server
from kbench.engine.launchers.sanitizer import sanitizer
from kbench.engine.lock import gpu_lock
from kbench.engine.logs import Log
from kbench.engine.plan import Task, plan, source
from kbench.engine.process import Launcher, Worker
from kbench.engine.roofline import card_limits
from kbench.engine.scores import scores, tallies
from kbench.errors import UserError
from kbench.problems.files import is_builtin
from kbench.problems.impls import board_named
from kbench.problems.op import Op
from kbench.records import store
from kbench.records.results import failed
from kbench.records.schema import SCHEMA, Case, Environment, Job, Method, Night, Ranking, Result, Run, Settings, Slurm
from kbench.selection.picks import Selection, resolve_picks
from kbench.system.git import commit_and_dirty
from kbench.worker.protocol import Describe, Described, Rejected
from kbench.workflows.test.fuzz import draw_cases

NO_GPU = "No GPU found: running the CPU-sized cases on the CPU. See `kbench doctor`."


class Observer(Protocol):
    def notice(self, text: str) -> None: ...
    def began(self, run: Run, path: Path, rows: int) -> None: ...
    def working(self, job: Job, case: Case) -> None: ...
    def finished(self, result: Result) -> None: ...


class Notices:
    """An observer that shows no progress."""

    def __init__(self, notice: Callable[[str], None]) -> None:
        self._notice = notice
        self.run: Run | None = None

    def notice(self, text: str) -> None:
        self._notice(text)

    def began(self, run: Run, path: Path, rows: int) -> None:
        self.run = run

    def working(self, job: Job, case: Case) -> None:
        pass

    def finished(self, result: Result) -> None:
        pass


@dataclass(frozen=True)
class Order:
    """What a command asks for."""

    kind: str
    command: list[str]
    method: Method
    settings: Settings
    device: str
    out: Path
    tag: str | None = None
    fuzz: int = 0
    night: Night | None = None
    slurm: Slurm | None = None
    # A night that fell back to the CPU would start a baseline there, and be green.
    expects_gpu: bool = False


def start_run(order: Order, selections: Sequence[Selection], observer: Observer) -> None:
    store.check_writable(order.out)
    with open_site(order, (each.op for each in selections), observer) as site:
        run, tasks = planned_run(
            order, site.environment, selections, observer, on_gpu=site.environment.uuid is not None
        )
        run.limits = site.limits
        carry_out(run, order.out / f"{run.id}.json", site, tasks, observer, order.fuzz)


def planned_run(
    order: Order, environment: Environment, selections: Sequence[Selection], observer: Observer, *, on_gpu: bool
) -> tuple[Run, list[Task]]:
    if order.expects_gpu and not on_gpu:
        raise UserError(
            f"no GPU was found, and the last night in {order.out} had one. See `kbench doctor`, or give --device cpu."
        )
    for op in (each.op for each in selections if order.fuzz and each.op.kind != "own"):
        raise UserError(f"--fuzz: {op.target} does not say which values its parameters may take")
    tasks = plan(selections, order.method, on_gpu=on_gpu)
    for task in tasks if order.kind == "profile" else []:
        task.job.tests = []
    for name in {each.op.name for each in selections if not each.in_set} - {task.op.name for task in tasks}:
        observer.notice(f"{name} has no impls. Put a file with custom_kernel(data) in impls/{name}/.")
    for task in (task for task in tasks if is_builtin(task.op.path) and board_named(task.impl.path) == task.op.name):
        observer.notice(
            f"{task.job.file} names the board {task.op.name}, the older one, whose data has no output buffer. "
            f"kbench's {task.op.name} is {task.op.name}_v2. If it fails to unpack its data, run its problem's folder."
        )
    run = new_run(order, environment, tasks)
    run.problem_set = list(dict.fromkeys(each.op.name for each in selections if each.in_set))
    for each in selections:
        if each.whole:
            run.whole_ops.setdefault(each.op.name, []).extend(resolve_picks(each, on_gpu=on_gpu))
    return run, tasks


@contextlib.contextmanager
def open_site(order: Order, ops: Iterable[Op], observer: Observer) -> Iterator[Site]:
    with contextlib.ExitStack() as stack:
        launcher: Launcher = stack.enter_context(fork_server())
        environment = describe(launcher, order.device, ops)
        commit, dirty = commit_and_dirty(order.out)
        environment = msgspec.structs.replace(environment, git_commit=commit, git_dirty=dirty)
        if order.settings.sanitizer:
            if environment.uuid is None:
                raise UserError("--sanitize needs a GPU, and none is in use. See `kbench doctor`.")
            launcher = stack.enter_context(sanitizer(order.settings.sanitizer))
        if environment.uuid is None and order.device == "auto":
            observer.notice(NO_GPU)
        with gpu_lock(environment.uuid, timing=order.kind != "test", notice=observer.notice):
            try:
                tabled = order.kind not in ("test", "compare")
                limits = card_limits(launcher, environment, order.method, observer.notice) if tabled else None
                yield Site(launcher, environment, order.settings, order.device, order.kind, limits, order.out)
            finally:
                stack.close()  # The workers leave the card before the next run gets it.


def describe(launcher: Launcher, device: str, ops: Iterable[Op] = ()) -> Environment:
    """The worker is left running. It has no context, but it keeps the driver awake for the workers that follow."""
    worker = Worker(launcher, None, Settings().timeout_s)
    try:
        return worker.ask(Describe(device, list({source(op) for op in ops})), Described).environment
    except Rejected as rejection:
        raise UserError(f"cannot start a worker and import the ops: {rejection}") from None


def new_run(order: Order, environment: Environment, tasks: Sequence[Task]) -> Run:
    return Run(
        schema=SCHEMA,
        id=store.new_id(),
        complete=False,
        kind=order.kind,
        tag=order.tag,
        started=store.now(),
        command=order.command,
        settings=order.settings,
        environment=environment,
        night=order.night,
        baselines={task.op.name: task.op.baseline for task in tasks},
        rankings={task.op.name: Ranking(by, task.op.benchmark) for task in tasks if (by := task.op.ranking_by)},
        jobs=[task.job for task in tasks],
        results=[],
    )


def carry_out(run: Run, path: Path, site: Site, tasks: Sequence[Task], observer: Observer, fuzz: int = 0) -> None:
    store.save(run, path)
    observer.began(run, path, sum(len(planned_rows(task.job, run.kind)) + fuzz for task in tasks))
    if run.night:
        # Judging brings scipy with it, which other runs need not wait for.
        from kbench.workflows.nightly.remeasure import confirm, load_past

        past = load_past(run, store.entries(site.out), observer.notice)
    # Shards run side by side, and each has logs of its own.
    suffix = "" if path.parent == site.out else f"-{path.stem}"
    measurers = [Measurer(site, task, open_log(site.out, run, task.job, suffix)) for task in tasks]
    try:
        for measurer in measurers:
            for result in _results(run, measurer, observer, fuzz):
                run.results.append(result)
                store.save(run, path)
                observer.finished(result)
            measurer.crew.dismiss()
        if run.night:
            confirm(run, past, measurers, observer.notice)
    finally:
        for measurer in measurers:
            measurer.log.close()
    finish(run)
    store.save(run, path)


def finish(run: Run) -> None:
    run.complete, run.finished = True, store.now()
    run.scores, run.tallies = scores(run), tallies(run)


def open_log(out: Path, run: Run, job: Job, suffix: str = "") -> Log:
    name = f"{job.op}-{job.impl}"
    plain = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)[:100]
    unique = "" if plain == name else "-" + hashlib.sha256(name.encode()).hexdigest()[:6]
    return Log(out / "logs" / re.sub(r"[^\w-]", "_", run.id) / f"{plain}{unique}{suffix}.log")


def _results(run: Run, measurer: Measurer, observer: Observer, fuzz: int) -> Iterator[Result]:
    job = measurer.task.job

    def own() -> list[Result]:
        return [result for result in run.results if (result.op, result.impl) == (job.op, job.impl)]

    def announce(case: Case) -> None:
        observer.working(job, case)

    yield from run_job(measurer, run.kind, own(), announce)
    if fuzz and measurer.crew.loaded and not any(result.status == "timeout" for result in own() if failed(result)):
        seen = [result.case for result in own() if not failed(result)]
        drawn = draw_cases(measurer.task.op, fuzz, run.settings.seed, job.cases if measurer.task.picked else [])
        cases = [case for case in drawn if case not in seen]
        yield from fuzz_job(measurer, cases, announce)
