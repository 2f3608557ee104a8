"""The rounds of a watch. Each measures the jobs that a save has changed, and is stored as an ordinary run."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from kbench.devices.nvidia import nvml
from kbench.engine.context import RunContext, with_commit
from kbench.engine.execute import mark_complete
from kbench.engine.idle_workers import IdleWorkers, can_use_idle_workers, preparation
from kbench.engine.job_runner import JobRunner
from kbench.engine.jobs import job_results
from kbench.engine.lock import gpu_lock, is_timing
from kbench.engine.logs import Log, job_log
from kbench.engine.plan import Task, new_run, plan_tasks
from kbench.engine.process import Worker
from kbench.engine.progress import Progress
from kbench.errors import UserError
from kbench.problems.sources import impl_sources
from kbench.records import store
from kbench.records.results import JobKey, job_key
from kbench.records.schema import Result, Run
from kbench.system.outputs import make_folder
from kbench.workflows.watch.files import WatchedFiles

_NOT_TRACED = "a round of --watch traces no call, so that it answers sooner"


class _Saved(Exception):
    """A file was saved while workers were being waited for."""


@dataclass
class Round:
    # It holds only the jobs that were finished.
    run: Run
    path: Path
    # The copy of each one's file, and the log of each one that printed something.
    copies: dict[JobKey, Path] = field(default_factory=dict)
    logs: dict[JobKey, Path] = field(default_factory=dict)
    abandoned: bool = False
    # The op or the machine was at fault.
    problem: str | None = None


class Rounds:
    def __init__(self, context: RunContext, files: WatchedFiles, progress: Progress) -> None:
        self.progress, self._files, self._launcher = progress, files, context.launcher
        self._context = replace(context, launcher=self._start_worker, warm_up_together=True)
        self._idle = IdleWorkers(context.launcher, context.config.settings.timeout_s)
        self._runner: JobRunner | None = None
        # The state of each job when it was last planned and last finished, and of each op when it was audited.
        self._planned: dict[JobKey, object] = {}
        self._finished: dict[JobKey, object] = {}
        self._audited: dict[str, object] = {}

    def tasks(self) -> list[Task]:
        context = self._context
        return plan_tasks(self._files.view.selections, context.config.method, on_gpu=context.environment.on_gpu)

    def due(self, tasks: Sequence[Task]) -> list[Task]:
        """What has just been saved goes before what an abandoned round left undone."""
        before, self._planned = self._planned, {job_key(task.job): self._job_state(task) for task in tasks}
        changed = {key for key, state in self._planned.items() if state != self._finished.get(key)}
        waiting = {key for key in changed if self._planned[key] == before.get(key)}
        due = (task for task in tasks if job_key(task.job) in changed)
        return sorted(due, key=lambda task: job_key(task.job) in waiting)

    @contextlib.contextmanager
    def holding_gpu(self, likely_next: Task) -> Iterator[None]:
        """The results are shown inside, and the slow work of ending and starting workers comes after."""
        with gpu_lock(self._context.environment.uuid, timing=True, notice=self.progress.notice):
            try:
                yield
                self._close_runner()
                # Still under the lock, since their warm-up would disturb another run's times.
                self._prepare_idle_workers(likely_next)
            except BaseException:
                # Ctrl-C may have cut a request to the fork server short, so it is asked nothing more.
                for worker in (*self._idle.workers, *(self._runner.pool.workers.values() if self._runner else ())):
                    worker.kill()
                raise

    def give_way(self) -> None:
        """To a run that has taken the GPU meanwhile, the idle workers would be other users of it."""
        if self._idle.workers and is_timing(self._context.environment.uuid):
            self._idle.end_workers()

    def measure(self, tasks: Sequence[Task]) -> Round:
        config, environment = self._context.config, self._context.environment
        run = new_run(config, environment, tasks)
        run.limits, run.jobs = self._context.roofline, []
        current = Round(run, store.run_path(config.out, run))
        self.progress.began(run, current.path, sum(len(task.job.cases) for task in tasks))
        # `git status` is slow in a large repository.
        with ThreadPoolExecutor(1) as thread:
            committed = thread.submit(with_commit, environment, config.out)
            try:
                for task in tasks:
                    self._measure_job(task, current)
            except _Saved:
                current.abandoned = True
            except UserError as error:
                current.abandoned = self._files.saved()
                current.problem = None if current.abandoned else str(error)
            finally:
                if run.jobs:
                    run.environment = committed.result()
                    mark_complete(run)
                    store.save(run, current.path)
        return current

    def _measure_job(self, task: Task, current: Round) -> None:
        self._close_runner()
        self._interrupt()
        texts, op_state, audits = impl_sources(task.impl), self._op_state(task), self._context.audits
        self._idle.keep_for(self._worker_state(task) if can_use_idle_workers(texts.values()) else None)
        self._idle.wait(self._interrupt)
        if self._audited.get(task.op.name) != op_state:
            self._audited[task.op.name] = op_state
            for audit in [each for each in audits if each[0] == task.op.name]:
                del audits[audit]
        log = job_log(self._context.config.out, current.run, task.job)
        self._runner = JobRunner(self._context, task, log)
        results: list[Result] = []
        for result in job_results(self._runner, self.progress, timed=True):
            result.kernels_problem = _NOT_TRACED if result.time_us else None
            results.append(result)
            self.progress.finished(result)
        # Each worker reads the files for itself, so after a save these results may be of two versions.
        self._interrupt()
        key = job_key(task.job)
        current.copies[key] = _keep_copy(texts, task.impl.path, log.path.with_suffix(""))
        if log.path.exists():
            current.logs[key] = log.path
        current.run.jobs.append(task.job)
        current.run.results += results
        self._finished[key] = self._job_state(task)

    def _job_state(self, task: Task) -> object:
        """A save of an impl's file counts even if it changes nothing: that is how to ask for another measurement."""
        return task.job, task.op.source(), self._files.view.of_impl(task.impl)

    def _op_state(self, task: Task) -> object:
        return task.op.source(), self._files.view.of_op(task.op.name)

    def _worker_state(self, task: Task) -> object:
        """What an idle worker was prepared for."""
        return self._op_state(task), task.job.method, task.job.mode

    def _interrupt(self) -> None:
        if self._files.saved():
            raise _Saved

    def _start_worker(self, log: Log | None, timeout_s: float) -> Worker:
        worker = self._idle.take() or self._launcher(log, timeout_s)
        worker.assign(log, self._interrupt)
        return worker

    def _prepare_idle_workers(self, task: Task) -> None:
        environment = self._context.environment
        if nvml.allows_one_process(environment.uuid):
            return
        with contextlib.suppress(UserError):  # A file that is being replaced is the next round's concern.
            if not can_use_idle_workers(impl_sources(task.impl).values()):
                return
        numbers = range(self._context.config.settings.processes)
        self._idle.prepare(self._worker_state(task), [preparation(task, environment, first=not n) for n in numbers])
        with contextlib.suppress(_Saved):
            self._idle.wait(self._interrupt)

    def _close_runner(self) -> None:
        if self._runner:
            self._runner.close()
        self._runner = None


def _keep_copy(texts: dict[Path, bytes], impl: Path, folder: Path) -> Path:
    """Gives the copy of the impl's own file."""
    origin = Path(os.path.commonpath([path.parent for path in texts]))
    try:
        for path, text in texts.items():
            copy = folder / path.relative_to(origin)
            make_folder(copy.parent)
            copy.write_bytes(text)
    except OSError as error:
        raise UserError(f"cannot keep a copy of this version in {folder}: {error.strerror}") from None
    return folder / impl.relative_to(origin)
