"""Carry out a planned run, and save each result as it arrives."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kbench.devices.nvidia import nvml
from kbench.engine.context import RunContext
from kbench.engine.job_runner import JobRunner
from kbench.engine.jobs import job_results, planned_rows
from kbench.engine.logs import job_log
from kbench.engine.overlap import overlapped
from kbench.engine.plan import Task
from kbench.engine.progress import Progress
from kbench.engine.ranks import add_rank_findings
from kbench.engine.scores import leaderboard_scores, problem_set_scores
from kbench.engine.totals import call_totals
from kbench.errors import Stopped, UserError
from kbench.records import store
from kbench.records.results import group_by, job_key
from kbench.records.schema import TUNE, Result, Run


@dataclass
class ActiveRun:
    run: Run
    path: Path
    context: RunContext
    tasks: Sequence[Task]
    progress: Progress
    _saved_at: float = field(default_factory=time.monotonic)

    @functools.cached_property
    def runners(self) -> list[JobRunner]:
        """One for each job, for a workflow that goes back and forth between them."""
        return [self.new_runner(task, self.context) for task in self.tasks]

    def new_runner(self, task: Task, context: RunContext) -> JobRunner:
        return JobRunner(context, task, job_log(context.config.out, self.run, task.job, context.config.log_suffix))

    def close_logs(self) -> None:
        for runner in vars(self).get("runners", ()):
            runner.log.close()

    def add(self, result: Result) -> None:
        self.run.results.append(result)
        store.save_last_result(self.run, self.path, time.monotonic() - self._saved_at)
        self._saved_at = time.monotonic()
        self.progress.finished(result)


# Gives a job's results, but for those that the run has already.
JobResults = Callable[[JobRunner, Progress, Sequence[Result]], Iterable[Result]]


def plain_results(runner: JobRunner, progress: Progress, earlier: Sequence[Result]) -> Iterable[Result]:
    return job_results(runner, progress, earlier, timed=runner.context.config.timed)


def measure_jobs(active: ActiveRun, results: JobResults = plain_results) -> None:
    run, context = active.run, active.context
    earlier = group_by(run.results, job_key)
    jobs = ((task, earlier.get(job_key(task.job), [])) for task in active.tasks)

    def measure(own: RunContext, task: Task, done: Sequence[Result]) -> Iterator[Result]:
        # It is not kept, so that a run of thousands holds no more than their results.
        runner = active.new_runner(task, own)
        try:
            yield from results(runner, active.progress, done)
        except Exception:
            runner.pool.end_workers()
            raise
        else:
            runner.pool.end_workers()
        finally:
            runner.log.close()

    if context.config.settings.jobs == 1 or nvml.allows_one_process(context.environment.uuid):
        for result in (each for job in jobs for each in measure(context, *job)):
            active.add(result)
        return
    overlapped(context, jobs, measure, active.add)
    places = {job_key(job): place for place, job in enumerate(run.jobs)}
    run.results.sort(key=lambda result: places[job_key(result)])


@dataclass(frozen=True)
class Steps:
    """Where a workflow departs from the plain run."""

    # Amends a new run before it is first saved.
    begin: Callable[[Run], None] = lambda _: None
    measure: Callable[[ActiveRun], None] = measure_jobs
    # How many more rows than planned each job is expected to get.
    extra_rows: int = 0


PLAIN = Steps()


def execute(
    run: Run, path: Path, context: RunContext, tasks: Sequence[Task], progress: Progress, steps: Steps = PLAIN
) -> Run:
    config = context.config
    store.save(run, path)
    progress.began(run, path, sum(len(planned_rows(job, timed=config.timed)) + steps.extra_rows for job in run.jobs))
    active = ActiveRun(run, path, context, tasks, progress)
    with saved_if_stopped(run, path):
        try:
            steps.measure(active)
        finally:
            active.close_logs()
        mark_complete(run)
        store.save(run, path)
    return run


def mark_complete(run: Run) -> None:
    run.complete, run.finished = True, store.now()
    # Its rows are an impl's configurations, and these set impls against each other.
    if run.kind == TUNE:
        return
    add_rank_findings(run)
    run.scores, run.tallies = leaderboard_scores(run), problem_set_scores(run)
    run.totals = call_totals(run)


@contextlib.contextmanager
def saved_if_stopped(run: Run, path: Path) -> Iterator[None]:
    try:
        yield
    except (Stopped, KeyboardInterrupt):
        with contextlib.suppress(UserError):
            store.save(run, path)
        raise
