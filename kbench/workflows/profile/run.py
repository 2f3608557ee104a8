"""`kbench profile`: a run that also finds each call's host time, energy and hardware counters, and gives advice."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from kbench.engine.config import RunConfig
from kbench.engine.execute import Steps, measure_jobs, plain_results
from kbench.engine.job_runner import JobRunner
from kbench.engine.progress import Progress
from kbench.engine.tracing import NO_GPU, failure_under_tool
from kbench.records.failure import Rejected
from kbench.records.profile import Profile
from kbench.records.schema import Result, Run
from kbench.system.paths import shown
from kbench.timing.summary import worded_for_reference
from kbench.worker.protocol import EnergyMeasured, Inspect, Inspected, MeasureEnergy
from kbench.workflows.profile.advice import advice
from kbench.workflows.profile.ncu import NoCounters, read_counters
from kbench.workflows.run import run_on_device


def run_profile(config: RunConfig, progress: Progress) -> Run:
    steps = Steps(begin=_leave_out_tests, measure=partial(measure_jobs, results=_profiled_results))
    return run_on_device(replace(config, kind="profile", trace="full"), progress, steps)


def _leave_out_tests(run: Run) -> None:
    for job in run.jobs:
        job.tests = []


def _profiled_results(runner: JobRunner, progress: Progress, earlier: Sequence[Result]) -> Iterator[Result]:
    for result in plain_results(runner, progress, earlier):
        try:
            if result.profile:
                _add_profile(runner, result, result.profile)
        except Rejected as rejection:
            result = runner.failed_row(rejection.failure, [result.case], result.role)
        yield result


def _add_profile(runner: JobRunner, result: Result, profile: Profile) -> None:
    if runner.settings.energy:
        _add_energy(runner, result, profile)
    try:
        inspected = runner.pool.worker(0).ask(Inspect(result.case), Inspected)
        profile.host_us = inspected.host_us
        for step in profile.trace.steps if profile.trace else []:
            step.local_bytes = inspected.local_bytes.get(step.full_name)
    except Rejected as rejection:
        profile.problems["host"] = failure_under_tool(runner, result, rejection, "CUPTI's callbacks")
    if runner.context.environment.on_gpu:
        runner.pool.end_workers()  # The first worker has had CUPTI attached too now.
    if runner.settings.ncu:
        _add_counters(runner, result, profile)
    findings = (*result.findings, *advice(result, runner.roofline))
    result.findings = list({finding.code: finding for finding in findings}.values())
    if runner.task.is_reference:
        result.findings = worded_for_reference(result.findings)


def _add_energy(runner: JobRunner, result: Result, profile: Profile) -> None:
    measured = EnergyMeasured(None, NO_GPU)
    try:
        if uuid := runner.context.environment.uuid:
            measured = runner.pool.worker(0).ask(MeasureEnergy(result.case, uuid), EnergyMeasured)
    except Rejected as rejection:
        measured = EnergyMeasured(None, failure_under_tool(runner, result, rejection, "the energy loop"))
    profile.energy = measured.energy
    if measured.problem:
        profile.problems["energy"] = measured.problem


def _add_counters(runner: JobRunner, result: Result, profile: Profile) -> None:
    if not runner.context.environment.on_gpu:
        profile.problems["ncu"] = f"Nsight Compute {NO_GPU}"
        return
    log = runner.log
    report = log.path.with_name(f"{log.path.stem}-{runner.task.job.cases.index(result.case)}.ncu-rep")
    try:
        profile.counters = read_counters(runner.load(0), result.case, log, runner.settings.timeout_s, report)
        profile.ncu_report = shown(report)
    except NoCounters as error:
        profile.problems["ncu"] = str(error)
