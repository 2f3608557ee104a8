"""Measure the rows that may be slower again, in new processes, until each is cleared or confirmed."""

from pathlib import Path

from kbench.engine.execute import ActiveRun, measure_jobs
from kbench.engine.job_runner import JobRunner
from kbench.engine.pool import fall_back_to_one_worker
from kbench.records import store
from kbench.records.failure import Rejected
from kbench.records.results import group_by, job_key
from kbench.records.schema import Result, Run
from kbench.text import Notice, counted
from kbench.worker.protocol import WarmUp
from kbench.workflows.nightly.margin import REMEASURE_PROCESSES
from kbench.workflows.nightly.verdicts import judge_nightly, load_past


def measure_and_confirm(active: ActiveRun) -> None:
    run = active.run
    # Before the measuring, which would be in vain if the baseline cannot be loaded.
    past = load_past(run, store.entries(active.context.config.out), active.progress.notice)
    measure_jobs(active)
    while by_job := group_by(judge_nightly(run, past).to_remeasure, job_key):
        active.progress.notice(f"Measuring {counted(sum(map(len, by_job.values())), 'row')} again, in new processes.")
        for runner in active.runners:
            for result in by_job.get(job_key(runner.task.job), []):
                run.results[run.results.index(result)] = _remeasured(runner, result)
            runner.pool.end_workers()


def rows_to_remeasure(run: Run, out: Path, warn: Notice) -> list[Result]:
    return judge_nightly(run, load_past(run, store.entries(out), warn)).to_remeasure if run.results else []


def _remeasured(runner: JobRunner, result: Result) -> Result:
    pool = runner.pool
    # Their numbers are new, and so are their inputs.
    numbers = range(len(result.processes), len(result.processes) + REMEASURE_PROCESSES)
    try:
        if pool.one_case_each or pool.workers.keys() - set(numbers):
            pool.end_workers()
        if not pool.loaded:
            pool.worker(numbers[0])
        pool.start_in_background(numbers, WarmUp(result.case))
        pool.wait()
        runner.add_turns(result, list(runner.more_turns(result.case, numbers, result.processes[0])))
    except Rejected as rejection:
        if fall_back_to_one_worker(rejection.failure, [pool]):
            return _remeasured(runner, result)
        return runner.failed_row(rejection.failure, [result.case], result.role)
    result.remeasured += REMEASURE_PROCESSES
    return result
