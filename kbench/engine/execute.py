"""Carry out a planned run, and save each result as it arrives."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kbench.engine.context import RunContext
from kbench.engine.job_runner import JobRunner
from kbench.engine.jobs import job_results, planned_rows
from kbench.engine.logs import job_log
from kbench.engine.plan import Task
from kbench.engine.progress import Progress
from kbench.engine.ranks import add_rank_findings
from kbench.engine.scores import leaderboard_scores, problem_set_scores
from kbench.errors import Stopped, UserError
from kbench.records import store
from kbench.records.results import group_by, job_key
from kbench.records.schema import TUNE, Result, Run


@dataclass
class ActiveRun:
    run: Run
    path: Path
    context: RunContext
    # One for each job.
    runners: list[JobRunner]
    progress: Progress
    _saved_at: float = field(default_factory=time.monotonic)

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
    earlier = group_by(active.run.results, job_key)
    for runner in active.runners:
        for result in results(runner, active.progress, earlier.get(job_key(runner.task.job), [])):
            active.add(result)
        runner.pool.end_workers()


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
    runners = [JobRunner(context, task, job_log(config.out, run, task.job, config.log_suffix)) for task in tasks]
    with saved_if_stopped(run, path):
        try:
            steps.measure(ActiveRun(run, path, context, runners, progress))
        finally:
            for runner in runners:
                runner.log.close()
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


@contextlib.contextmanager
def saved_if_stopped(run: Run, path: Path) -> Iterator[None]:
    try:
        yield
    except (Stopped, KeyboardInterrupt):
        with contextlib.suppress(UserError):
            store.save(run, path)
        raise
