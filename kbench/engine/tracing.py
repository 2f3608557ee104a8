"""Trace a passing row's call, to record the kernels that it launches."""

import re
from collections.abc import Collection, Sequence

from kbench.devices.nvidia.kernel_names import split_name
from kbench.engine.defined_kernels import defined_kernels
from kbench.engine.job_runner import JobRunner
from kbench.engine.plan import Task
from kbench.engine.pool import fall_back_to_one_worker
from kbench.problems.impls import reference_impls
from kbench.records.failure import Rejected
from kbench.records.profile import Profile, Trace, TracedLaunch, grouped, time_by_name
from kbench.records.schema import Finding, Result
from kbench.text import first_line, listed
from kbench.timing.methods import times_single_calls
from kbench.units import time_text
from kbench.worker.protocol import TraceCalls, Traced

NO_GPU = "needs a GPU, and this ran on the CPU"

_CALLS = {"kernels": 3, "full": 7}
_LIBRARIES = ("at", "at_cuda_detail", "cub", "thrust", "cudnn", "cutlass")
_TRACED_TIMES = 1.3
# Those of torch, torch.compile, cuBLAS and cuDNN, for launches that no operator of torch's encloses.
_LIBRARY_KERNEL = re.compile(
    r"^(void )?(at|at_cuda_detail|cudnn|cublas\w*)::|^triton_(poi|red|per|tem|for)_fused|^(nvjet|cudnn)_|^sm\d+_xmma_"
    r"|^(volta|turing|ampere)_\w*gemm"
)


def with_trace(runner: JobRunner, result: Result) -> Result:
    """The result itself, or a failure if a traced call is wrong."""
    if result.status != "pass" or result.role != "benchmark" or runner.context.config.trace == "off":
        return result
    try:
        traced = _trace(runner, result) if runner.context.traces else Traced(None)
    except Rejected as rejection:
        return runner.failed_row(rejection.failure, [result.case], result.role)
    trace = traced.trace
    if trace and runner.context.environment.on_gpu:
        result.kernel_time_us, result.kernels = trace.busy_us, grouped(trace.steps)
        # A library's module holds the kernels of its other functions too.
        defined = set() if runner.task.impl.entry else defined_kernels(runner.task.impl.path)
        result.findings += library_fallback(defined, trace.steps)
        result.findings += no_own_kernel(trace.steps) if _is_solution(runner.task) and not defined else []
        result.findings += slower_traced(trace, result.time_us) if times_single_calls(result.method) else []
    else:
        result.kernels_problem = traced.problem or f"CUPTI {NO_GPU}"
    if runner.context.config.trace == "full":
        result.profile = Profile(trace=trace, problems={} if trace else {"trace": result.kernels_problem or ""})
    return result


def failure_under_tool(runner: JobRunner, result: Result, rejection: Rejected, tool: str) -> str:
    """A wrong answer is the impl's own, and is raised. Any other failure may be the tool's, and is only a finding."""
    failure = rejection.failure
    if failure.status in ("wrong", "invalid"):
        raise rejection
    runner.pool.end_workers()
    problem = f"{failure.status} under {tool}: {first_line(failure.message)}"
    if failure.status == "oom":  # The tool takes memory too.
        return problem
    message = f"passed, but then failed in a call that was profiled ({problem}). Try `kbench test --sanitize`."
    result.findings.append(Finding("fails-watched", message))
    return problem


def library_fallback(own: Collection[str], steps: Sequence[TracedLaunch]) -> list[Finding]:
    """`own` is the kernels that the impl's sources define."""
    kernels = [step for step in steps if step.kind == "kernel"]
    names = (split_name(step.full_name)[0] for step in kernels)
    # Triton can add its constants to a kernel's name, and a trace cannot tell `Kernel` from `kernel`.
    starts = (*own, "kernel") if "Kernel" in own else tuple(own)
    if not own or not kernels or any(each[0] not in _LIBRARIES and each[-1].startswith(starts) for each in names):
        return []
    times = time_by_name(kernels)
    message = (
        f"defines {listed(sorted(own))}, but launches only a library's kernels: "
        f"{listed(sorted(times, key=lambda name: -times[name]))}. So this is the library's time. Look for a build "
        "that failed quietly, or a branch that passes over its own kernels."
    )
    return [Finding("library-fallback", message)]


def no_own_kernel(steps: Sequence[TracedLaunch]) -> list[Finding]:
    """By what was launched, since a kernel can be defined in more ways than its source can be searched for."""
    if not all(step.kind != "kernel" or _is_a_librarys(step) for step in steps):
        return []
    times = time_by_name(steps)
    launched = f"only a library's: {listed(sorted(times, key=lambda name: -times[name]))}" if steps else "none"
    return [Finding("no-own-kernel", f"defines no kernel, and launches {launched}.")]


def _is_a_librarys(step: TracedLaunch) -> bool:
    # Nothing of cutlass or cub is told by its name: a solution may have made its own kernel of their templates.
    return (step.operator or "").startswith("aten::") or bool(_LIBRARY_KERNEL.search(step.full_name))


def _is_solution(task: Task) -> bool:
    return task.op.format.foreign and not task.is_reference and task.impl.path not in reference_impls().values()


def slower_traced(trace: Trace, time_us: float | None) -> list[Finding]:
    """Under CUPTI a grid that fills every slot of every SM can need a second wave."""
    if not time_us or trace.busy_us <= _TRACED_TIMES * time_us:
        return []
    message = (
        f"its kernels took {time_text(trace.busy_us)} while CUPTI watched, and the whole call takes "
        f"{time_text(time_us)} without it. Go by the second, and time the kernels with `kbench profile --ncu`."
    )
    return [Finding("slower-traced", message)]


def _trace(runner: JobRunner, result: Result) -> Traced:
    number = runner.settings.processes - runner.traces_last_worker if result.time_us else 0
    try:
        traced = runner.pool.worker(number).ask(TraceCalls(result.case, _CALLS[runner.context.config.trace]), Traced)
        runner.pool.release_memory(number)
    except Rejected as rejection:
        if fall_back_to_one_worker(rejection.failure, [runner.pool]):
            return _trace(runner, result)
        return Traced(None, failure_under_tool(runner, result, rejection, "the profiler"))
    return traced
