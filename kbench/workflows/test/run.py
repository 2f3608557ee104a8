"""`kbench test`: check each impl without timing it, on its listed cases and on drawn ones."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from kbench.engine.config import RunConfig
from kbench.engine.execute import Steps, measure_jobs, plain_results
from kbench.engine.job_runner import JobRunner
from kbench.engine.launchers.sanitizer import find_sanitizer
from kbench.engine.plan import checked_selections
from kbench.engine.progress import Progress
from kbench.errors import UserError
from kbench.records.labels import case_text
from kbench.records.results import failed
from kbench.records.schema import Case, Result, Run
from kbench.workflows.run import run_selections
from kbench.workflows.test.fuzz import draw_cases, shrink


def run_tests(config: RunConfig, fuzz: int, progress: Progress) -> Run:
    """`fuzz` is the number of cases to draw."""
    config, selections = replace(config, kind="test", trace="off", with_roofline=False), checked_selections(config)
    if config.settings.sanitizer:
        find_sanitizer()
    for op in (each.op for each in selections if fuzz and each.op.format.foreign):
        raise UserError(f"--fuzz: {op.target} does not say which values its parameters may take")
    steps = Steps(measure=partial(measure_jobs, results=partial(_with_fuzzing, fuzz)), extra_rows=fuzz)
    return run_selections(config, selections, progress, steps)


def _with_fuzzing(count: int, runner: JobRunner, progress: Progress, earlier: Sequence[Result]) -> Iterator[Result]:
    listed = []
    for result in plain_results(runner, progress, earlier):
        listed.append(result)
        yield result
    if count and runner.pool.loaded and not any(result.status == "timeout" for result in listed):
        task, seen = runner.task, {case_text(result.case) for result in listed if not failed(result)}
        drawn = draw_cases(task.op, count, runner.settings.seed, task.job.cases if task.picked else [])
        yield from _until_failure(runner, [case for case in drawn if case_text(case) not in seen], progress)


def _until_failure(runner: JobRunner, cases: Sequence[Case], progress: Progress) -> Iterator[Result]:
    """The first case that fails is given in its smallest form."""

    def attempt(case: Case) -> Result:
        progress.working(runner.task.job, case)
        return runner.result(case, "test", timed=False, audited=False)

    for case in cases:
        result = attempt(case)
        if not failed(result):
            yield result
            continue
        # Each attempt at shrinking a hang would cost a whole time-out.
        small = result if result.status == "timeout" else shrink(runner.task.op.params, result, attempt)
        if small is not result:
            small.message = f"{small.message}\nShrunk from {case_text(case)}."
        yield small
        return
