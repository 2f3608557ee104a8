"""What is kept together when a run is divided among shards."""

from collections import Counter
from collections.abc import Callable, Sequence

import msgspec

from kbench.records.labels import case_text
from kbench.records.results import job_key
from kbench.records.schema import Case, Environment, Job, Result, Run

# An op and a case, so that its impls are compared on one GPU. For an op with many impls it is the op and an impl.
Share = tuple[str, str]

_MANY_IMPLS = 32


def sharing(run: Run) -> Callable[[Job | Result, Case], Share]:
    """Candidates by the hundred would otherwise all go to the GPU that has their one case, or be built on each."""
    impls = Counter(op for op, _ in {(job.op, job.impl) for job in run.jobs})
    return lambda row, case: (row.op, row.impl if impls[row.op] > _MANY_IMPLS else case_text(case))


def undone(run: Run, again: Sequence[Result]) -> list[Share]:
    done = {(job_key(each), case_text(each.case)) for each in run.results if each.role == "benchmark"}
    done -= {(job_key(each), case_text(each.case)) for each in again}
    share_of, rows = sharing(run), ((job, case) for job in run.jobs for case in job.cases)
    return list(dict.fromkeys(share_of(job, case) for job, case in rows if (job_key(job), case_text(case)) not in done))


def shard_of(run: Run, shares: set[Share]) -> Run:
    share_of = sharing(run)
    jobs = [
        msgspec.structs.replace(job, cases=[case for case in job.cases if share_of(job, case) in shares])
        for job in run.jobs
    ]
    return msgspec.structs.replace(
        run,
        environment=Environment(),
        whole_ops={},
        problem_set=[],
        devices=[],
        slurm=None,
        shards=[],
        jobs=[job for job in jobs if job.cases],
        results=[],
    )
