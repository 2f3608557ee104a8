"""The rounds of a watch. Each measures the jobs that a save has changed, and is an ordinary run."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec

from kbench.devices.nvidia import nvml
from kbench.engine.context import NO_GPU, Observer, Order, describe, finish, new_run, open_log
from kbench.engine.job_runner import Measurer, Site
from kbench.engine.jobs import planned_rows, run_job
from kbench.engine.launchers.fork import fork_server
from kbench.engine.lock import gpu_lock, is_timing
from kbench.engine.logs import Log
from kbench.engine.plan import Task, check_method, plan, source
from kbench.engine.process import Worker
from kbench.engine.roofline import card_limits
from kbench.errors import UserError
from kbench.problems.sources import sources
from kbench.records import store
from kbench.records.schema import Result, Run
from kbench.records.versions import JobKey, job_key
from kbench.system.git import commit_and_dirty
from kbench.worker.protocol import Prepare
from kbench.workflows.watch.files import Watched
from kbench.workflows.watch.idle_workers import Spares, can_use_spares


class _Saved(Exception):
    """A file was saved while workers were being waited for."""


@dataclass
class Round:
    # It holds only the jobs that were finished.
    run: Run
    # The copy of each one's file, and the log of each one that printed something.
    copies: dict[JobKey, Path]
    logs: dict[JobKey, Path]
    abandoned: bool = False
    # The op or the machine was at fault.
    problem: str | None = None


@contextlib.contextmanager
def open_rounds(order: Order, watched: Watched, notice: Callable[[str], None]) -> Iterator["Rounds"]:
    store.check_writable(order.out)
    with fork_server() as launcher:
        # The ops are left to the rounds, since a broken one must not end the watch.
        environment = describe(launcher, order.device)
        if environment.uuid is None and order.device == "auto":
            notice(NO_GPU)
        with gpu_lock(environment.uuid, timing=True, notice=notice):
            limits = card_limits(launcher, environment, order.method, notice)
        site = Site(launcher, environment, order.settings, order.device, order.kind, limits, order.out, hurried=True)
        yield Rounds(order, site, watched, notice)


class Rounds:
    def __init__(self, order: Order, site: Site, watched: Watched, notice: Callable[[str], None]) -> None:
        self._order, self._watched, self._notice = order, watched, notice
        self.site = replace(site, hire=self._hire)
        self._spares = Spares(site.launcher, site.settings.timeout_s)
        self._measurer: Measurer | None = None
        # What each job stood on when it was last planned and last finished, and each op when it was audited.
        self._planned: dict[JobKey, object] = {}
        self._finished: dict[JobKey, object] = {}
        self._audited: dict[str, object] = {}

    def tasks(self) -> list[Task]:
        selections = self._watched.view.selections
        check_method(self._order.method, selections)
        return plan(selections, self._order.method, on_gpu=self.site.environment.uuid is not None)

    def due(self, tasks: Sequence[Task]) -> list[Task]:
        """What has just been saved goes before what an abandoned round left undone."""
        before, self._planned = self._planned, {job_key(task.job): self._footing(task) for task in tasks}
        changed = {key for key, footing in self._planned.items() if footing != self._finished.get(key)}
        waiting = {key for key in changed if self._planned[key] == before.get(key)}
        due = (task for task in tasks if job_key(task.job) in changed)
        return sorted(due, key=lambda task: job_key(task.job) in waiting)

    @contextlib.contextmanager
    def turn(self, likely_next: Task) -> Iterator[None]:
        """Hold the card. The answer is given inside, and the slow work of ending and starting workers comes after."""
        with gpu_lock(self.site.environment.uuid, timing=True, notice=self._notice):
            try:
                yield
                self._dismiss()
                # Still under the lock, since a rehearsal would disturb another run's times.
                self._prepare(likely_next)
            except BaseException:
                # Ctrl-C may have cut a request to the fork server short, so it is asked nothing more.
                for worker in (
                    *self._spares.workers,
                    *(self._measurer.crew.workers.values() if self._measurer else ()),
                ):
                    worker.kill()
                raise

    def give_way(self) -> None:
        """To a run that has taken the card meanwhile, the spares would be other users of it."""
        if self._spares.workers and is_timing(self.site.environment.uuid):
            self._spares.dismiss()

    def measure(self, tasks: Sequence[Task], observer: Observer) -> Round:
        run = new_run(self._order, self.site.environment, tasks)
        run.limits, run.jobs = self.site.limits, []
        outcome, path = Round(run, {}, {}), self.site.out / f"{run.id}.json"
        observer.began(run, path, sum(len(planned_rows(task.job, run.kind)) for task in tasks))
        # `git status` is slow in a large repository.
        with ThreadPoolExecutor(1) as pool:
            state = pool.submit(commit_and_dirty, self.site.out)
            try:
                for task in tasks:
                    self._job(task, outcome, observer)
            except _Saved:
                outcome.abandoned = True
            except UserError as error:
                outcome.abandoned = self._watched.saved()
                outcome.problem = None if outcome.abandoned else str(error)
            finally:
                if run.jobs:
                    commit, dirty = state.result()
                    run.environment = msgspec.structs.replace(run.environment, git_commit=commit, git_dirty=dirty)
                    finish(run)
                    store.save(run, path)
        return outcome

    def _job(self, task: Task, outcome: Round, observer: Observer) -> None:
        self._dismiss()
        self._interrupt()
        texts, purpose = sources(task.impl.path), self._purpose(task)
        self._spares.keep_for(purpose if can_use_spares(texts.values()) else None)
        self._spares.wait(self._interrupt)
        if self._audited.get(task.op.name) != purpose:
            self._audited[task.op.name] = purpose
            for audit in [each for each in self.site.audits if each[0] == task.op.name]:
                del self.site.audits[audit]
        log = open_log(self.site.out, outcome.run, task.job)
        self._measurer = Measurer(self.site, task, log)
        results: list[Result] = []
        for result in run_job(self._measurer, outcome.run.kind, [], partial(observer.working, task.job)):
            results.append(result)
            observer.finished(result)
        # Each worker reads the files for itself, so after a save these results may be of two versions.
        self._interrupt()
        key = job_key(task.job)
        outcome.copies[key] = _keep(texts, task.impl.path.parent, log.path.with_suffix("")) / task.impl.path.name
        if log.path.exists():
            outcome.logs[key] = log.path
        outcome.run.jobs.append(task.job)
        outcome.run.results += results
        self._finished[key] = self._footing(task)

    def _footing(self, task: Task) -> object:
        """A save of an impl's file counts even if it changes nothing: that is how to ask for another measurement."""
        return task.job, source(task.op), self._watched.view.of_impl(task.impl.path)

    def _purpose(self, task: Task) -> object:
        return source(task.op), task.job.method, self._watched.view.of_op(task.op.name)

    def _interrupt(self) -> None:
        if self._watched.saved():
            raise _Saved

    def _hire(self, log: Log) -> Worker:
        worker = self._spares.take() or Worker(self.site.launcher, log, self.site.settings.timeout_s)
        worker.assign(log, self._interrupt)
        return worker

    def _prepare(self, task: Task) -> None:
        uuid = self.site.environment.uuid
        if uuid and nvml.allows_one_process(uuid):
            return
        with contextlib.suppress(UserError):  # A file that is being replaced is the next round's concern.
            if not can_use_spares(sources(task.impl.path).values()):
                return
        request = Prepare(source(task.op), task.job.method, uuid, (task.op.test or task.job.cases)[0])
        self._spares.prepare(self._purpose(task), request, self.site.crew_size)
        with contextlib.suppress(_Saved):
            self._spares.wait(self._interrupt)

    def _dismiss(self) -> None:
        if self._measurer:
            self._measurer.crew.dismiss()
            self._measurer.log.close()
        self._measurer = None


def _keep(texts: dict[Path, bytes], origin: Path, folder: Path) -> Path:
    try:
        for path, text in texts.items():
            copy = folder / path.relative_to(origin)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(text)
    except OSError as error:
        raise UserError(f"cannot keep a copy of this version in {folder}: {error.strerror}") from None
    return folder
