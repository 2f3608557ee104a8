"""Add to a passing result what its call does: the kernels in every run, and all else in a profile."""

from kbench.engine.defined_kernels import defined_kernels
from kbench.engine.job_runner import Measurer
from kbench.problems.files import shown
from kbench.records.profile import Profile, Trace
from kbench.records.schema import Finding, Result
from kbench.worker.profiling.trace import grouped
from kbench.worker.protocol import Inspect, Inspected, Meter, Metered, Rejected, TraceCalls, Traced
from kbench.workflows.profile import ncu
from kbench.workflows.profile.advice import advice, library_fallback, slower_traced

_CALLS = 3
_PROFILE_CALLS = 7
_NO_GPU = "needs a GPU, and this ran on the CPU"
_HURRIED = "a round of --watch traces no call, so that it answers sooner"


def observed(measurer: Measurer, result: Result) -> Result:
    """The result itself, or a failure if one of these calls is wrong."""
    site = measurer.site
    if result.status != "pass" or result.role != "benchmark" or site.kind == "test":
        return result
    try:
        trace = _add_kernels(measurer, result)
        if site.kind == "profile":
            _add_profile(measurer, result, trace)
    except Rejected as rejection:
        measurer.crew.dismiss()
        return measurer.failure(rejection.failed, [result.case], result.role, timed=True)
    return result


def _add_kernels(measurer: Measurer, result: Result) -> Trace | None:
    site = measurer.site
    traced = Traced(None, _HURRIED if site.hurried else None)
    if site.traces:
        # CUPTI stays attached to a process and slows its launches, so a process that gives samples is never traced.
        index = site.settings.processes if result.time_us else 0
        request = TraceCalls(result.case, _PROFILE_CALLS if site.kind == "profile" else _CALLS)
        try:
            traced = measurer.crew.worker(index).ask(request, Traced)
            measurer.crew.release(index)
        except Rejected as rejection:
            traced = Traced(None, _excused(measurer, result, rejection, "the profiler"))
    if traced.trace and site.environment.uuid:
        result.kernel_time_us, result.kernels = traced.trace.busy_us, grouped(traced.trace.steps)
        result.findings += library_fallback(defined_kernels(measurer.task.impl.path), traced.trace.steps)
        result.findings += slower_traced(traced.trace, result.time_us)
    else:
        result.kernels_problem = traced.problem or f"CUPTI {_NO_GPU}"
    return traced.trace


def _add_profile(measurer: Measurer, result: Result, trace: Trace | None) -> None:
    site, crew = measurer.site, measurer.crew
    profile = result.profile = Profile(trace=trace, problems={} if trace else {"trace": result.kernels_problem or ""})
    if site.settings.energy:
        _add_energy(measurer, result, profile)
    try:
        inspected = crew.worker(0).ask(Inspect(result.case), Inspected)
        profile.host_us = inspected.host_us
        for step in trace.steps if trace else []:
            step.local_bytes = inspected.local_bytes.get(step.full_name)
    except Rejected as rejection:
        profile.problems["host"] = _excused(measurer, result, rejection, "CUPTI's callbacks")
    if site.environment.uuid:
        crew.dismiss()  # The first worker has had CUPTI attached too now.
    if site.settings.ncu:
        _add_counters(measurer, result, profile)
    result.findings = list({each.code: each for each in (*result.findings, *advice(result, site.limits))}.values())


def _add_energy(measurer: Measurer, result: Result, profile: Profile) -> None:
    uuid, metered = measurer.site.environment.uuid, Metered(None, _NO_GPU)
    try:
        metered = measurer.crew.worker(0).ask(Meter(result.case, uuid), Metered) if uuid else metered
    except Rejected as rejection:
        metered = Metered(None, _excused(measurer, result, rejection, "the energy loop"))
    profile.energy = metered.energy
    if metered.problem:
        profile.problems["energy"] = metered.problem


def _add_counters(measurer: Measurer, result: Result, profile: Profile) -> None:
    site, log = measurer.site, measurer.log
    if site.environment.uuid is None:
        profile.problems["ncu"] = f"Nsight Compute {_NO_GPU}"
        return
    report = log.path.with_name(f"{log.path.stem}-{measurer.task.job.cases.index(result.case)}.ncu-rep")
    try:
        profile.counters = ncu.count(measurer.load(0), result.case, log, site.settings.timeout_s, report)
        profile.ncu_report = shown(report)
    except ncu.NoCounters as error:
        profile.problems["ncu"] = str(error)


def _excused(measurer: Measurer, result: Result, rejection: Rejected, tool: str) -> str:
    """A wrong answer is the impl's own. Any other failure may be the tool's, and must not cost the result."""
    failed = rejection.failed
    if failed.status in ("wrong", "invalid"):
        raise rejection
    measurer.crew.dismiss()
    problem = f"{failed.status} under {tool}: {failed.message.partition(chr(10))[0]}"
    message = f"passed, but then failed in a call that was watched ({problem}). Try `kbench test --sanitize`."
    result.findings.append(Finding("fails-watched", message))
    return problem
