"""Each impl's time over all the calls that an op's cases stand for."""

from collections.abc import Callable

from kbench.records.labels import case_text
from kbench.records.results import JobKey, failed, group_by, job_key
from kbench.records.schema import QUICK, TIMED_KINDS, Job, Result, Run, Total
from kbench.timing.methods import ranked_time

_Time = Callable[[Result], float | None]


def call_totals(run: Run) -> list[Total]:
    if run.kind not in (*TIMED_KINDS, QUICK):
        return []
    results = group_by(run.results, job_key)
    counted = ((job, _calls(run, job)) for job in run.jobs if job.op in run.calls)
    return [_total(run, job, calls, results) for job, calls in counted if calls]


def _calls(run: Run, job: Job) -> dict[str, int]:
    return {case_text(each.case): each.calls for each in run.calls[job.op] if each.case in job.cases}


def _total(run: Run, job: Job, calls: dict[str, int], results: dict[JobKey, list[Result]]) -> Total:
    def time_and_saving(time_of: _Time) -> tuple[float | None, float | None]:
        # The baseline's is over this impl's cases, since a suite may give it more.
        keys = ((job.op, impl, job.method, job.mode) for impl in (job.impl, run.baselines[job.op]))
        own, base = (_sum(calls, results.get(key, []), time_of) for key in keys)
        return own, None if own is None or base is None else round(base - own, 3)

    in_kernels = time_and_saving(lambda result: result.kernel_time_us)
    return Total(
        job.op, job.impl, job.method, job.mode, sum(calls.values()), *time_and_saving(ranked_time), *in_kernels
    )


def _sum(calls: dict[str, int], rows: list[Result], time_of: _Time) -> float | None:
    times = {case_text(each.case): time_of(each) for each in rows if each.role == "benchmark"}
    parts = [count * time_us for case, count in calls.items() if (time_us := times.get(case)) is not None]
    return None if any(map(failed, rows)) or len(parts) < len(calls) else round(sum(parts), 3)
