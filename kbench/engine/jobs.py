"""The order in which one impl's cases are run, and when to give up on the rest."""

import os
from collections.abc import Iterator, Sequence

from kbench.engine.job_runner import JobRunner
from kbench.engine.progress import Progress
from kbench.engine.stress import StressChecks
from kbench.engine.tracing import with_trace
from kbench.problems.impls import unmet_need
from kbench.records.labels import case_text
from kbench.records.results import failed
from kbench.records.schema import Case, Finding, Job, Result, Role
from kbench.timing.methods import timing_method

_TIMEOUTS_IN_A_ROW = 2


def planned_rows(job: Job, *, timed: bool) -> list[tuple[Case, Role]]:
    """The rows that a job is sure to have. In a timed run, a test case gets one only by failing."""
    benchmarks = set(map(case_text, job.cases))
    tests = [] if timed else [case for case in job.tests if case_text(case) not in benchmarks]
    return [*((case, "test") for case in tests), *((case, "benchmark") for case in job.cases)]


def job_results(
    runner: JobRunner, progress: Progress, earlier: Sequence[Result] = (), *, timed: bool
) -> Iterator[Result]:
    """All but those in `earlier`, each as soon as it is measured."""
    task, done = runner.task, {(case_text(result.case), result.role) for result in earlier}
    rows = [(case, role) for case, role in planned_rows(task.job, timed=timed) if (case_text(case), role) not in done]
    if reason := skip_reason(runner):
        yield from (runner.row(case, role, status="skipped", message=reason) for case, role in rows)
        return

    failed_test = next((result for result in earlier if result.role == "test" and failed(result)), None)
    stress = StressChecks(runner, earlier)
    if timed and rows and not earlier:
        failed_test = _first_failing_test(runner, progress, stress)
        if failed_test:
            yield failed_test
    timeouts = int(failed_test is not None and failed_test.status == "timeout")
    for case, role in rows:
        if timeouts == _TIMEOUTS_IN_A_ROW and not runner.pool.import_failure:
            yield runner.row(case, role, status="skipped", message=f"not tried after {timeouts} time-outs in a row")
            continue
        progress.working(task.job, case)
        result = with_trace(runner, runner.result(case, role, timed=timed))
        runner.context.gpu.shared()
        result = stress.after(result)
        timeouts = timeouts + 1 if result.status == "timeout" else 0
        if timed and failed_test and result.status == "pass":
            result.findings.append(fails_tests(failed_test))
        yield result


def skip_reason(runner: JobRunner) -> str | None:
    """Why the job cannot run on this device, if it cannot."""
    task, environment = runner.task, runner.context.environment
    if timing_method(task.job.method).needs_gpu and not environment.on_gpu:
        return "needs a GPU"
    return unmet_need(task.impl, environment.arch, interpreting=os.environ.get("TRITON_INTERPRET") == "1")


def fails_tests(failure: Result) -> Finding:
    return Finding("fails-tests", f"is right on this case, but fails the test case {case_text(failure.case)}.")


def _first_failing_test(runner: JobRunner, progress: Progress, stress: StressChecks) -> Result | None:
    for case in runner.task.job.tests:
        progress.working(runner.task.job, case)
        result = stress.after(runner.result(case, "test", timed=False, audited=False, timing_next=True))
        if runner.pool.import_failure:
            return None
        if failed(result):
            return result
    return None
