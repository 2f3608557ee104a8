"""The order in which one impl's cases are run, and when to give up on the rest."""

import os
from collections.abc import Callable, Iterator, Sequence

from kbench.engine.job_runner import Measurer, Role
from kbench.engine.tracing import observed
from kbench.problems.impls import unmet_need
from kbench.records.results import failed
from kbench.records.schema import Case, Finding, Job, Result, case_text
from kbench.workflows.test.fuzz import shrink

_TIMEOUTS_IN_A_ROW = 2

Announce = Callable[[Case], None]


def planned_rows(job: Job, kind: str) -> list[tuple[Case, Role]]:
    """The rows that a job is sure to have. In a timed run, a test case gets one only by failing."""
    tests: list[tuple[Case, Role]] = [(case, "test") for case in job.tests if kind == "test" and case not in job.cases]
    return [*tests, *((case, "benchmark") for case in job.cases)]


def run_job(measurer: Measurer, kind: str, earlier: Sequence[Result], announce: Announce) -> Iterator[Result]:
    """The job's results, but for those in `earlier`."""
    task, site = measurer.task, measurer.site
    done = {(case_text(result.case), result.role) for result in earlier}
    rows = [(case, role) for case, role in planned_rows(task.job, kind) if (case_text(case), role) not in done]
    interpreting = os.environ.get("TRITON_INTERPRET") == "1"
    if reason := unmet_need(task.impl, site.environment.arch, interpreting=interpreting):
        yield from (measurer.row(case, role, status="skipped", message=reason) for case, role in rows)
        return

    timed = kind != "test"
    failed_test = next((result for result in earlier if result.role == "test" and failed(result)), None)
    if timed and rows and not earlier:
        failed_test = _first_failing_test(measurer, announce)
        if failed_test:
            yield failed_test
    timeouts = int(failed_test is not None and failed_test.status == "timeout")
    for case, role in rows:
        if timeouts == _TIMEOUTS_IN_A_ROW and not measurer.crew.import_failure:
            yield measurer.row(case, role, status="skipped", message=f"not tried after {timeouts} time-outs in a row")
            continue
        announce(case)
        result = observed(measurer, measurer.result(case, role, timed=timed))
        timeouts = timeouts + 1 if result.status == "timeout" else 0
        if timed and failed_test and result.status == "pass":
            result.findings.append(fails_tests(failed_test))
        yield result


def fails_tests(failure: Result) -> Finding:
    return Finding("fails-tests", f"is right on this case, but fails the test case {case_text(failure.case)}.")


def fuzz_job(measurer: Measurer, cases: Sequence[Case], announce: Announce) -> Iterator[Result]:
    """Check drawn cases up to the first that fails, and give that one in its smallest form."""

    def attempt(case: Case) -> Result:
        announce(case)
        return measurer.result(case, "test", timed=False, audited=False)

    for case in cases:
        result = attempt(case)
        if not failed(result):
            yield result
            continue
        # Each attempt at shrinking a hang would cost a whole time-out.
        small = result if result.status == "timeout" else shrink(measurer.task.op.params, result, attempt)
        if small is not result:
            small.message = f"{small.message}\nShrunk from {case_text(case)}."
        yield small
        return


def _first_failing_test(measurer: Measurer, announce: Announce) -> Result | None:
    for case in measurer.task.job.tests:
        announce(case)
        result = measurer.result(case, "test", timed=False, audited=False, timing_next=True)
        if measurer.crew.import_failure:
            return None
        if failed(result):
            return result
    return None
