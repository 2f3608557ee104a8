"""Finish an interrupted run, if all that it measured is still as it was."""

from collections.abc import Sequence
from pathlib import Path

from kbench.engine.context import Observer, Order, carry_out, open_site
from kbench.engine.plan import Task
from kbench.errors import UserError
from kbench.problems.files import BUILTIN_ROOT
from kbench.problems.hashes import impl_hash, op_hash
from kbench.problems.impls import load_impl
from kbench.problems.native.find import load_op
from kbench.records import store
from kbench.records.schema import Environment, Job, Run

# One run has one environment, so its results must not come from two.
_MUST_MATCH = ("device", "uuid", "driver", "cuda", "torch", "triton", "kbench")


def resume_run(run: Run, path: Path, device: str, observer: Observer) -> None:
    tasks = tasks_of(run)
    store.check_writable(path.parent)
    if device == "auto" and run.environment.device_type == "cpu":
        device = "cpu"
    with open_site(order_of(run, device, path.parent), (task.op for task in tasks), observer) as site:
        if cause := mismatch(run, site.environment, _MUST_MATCH):
            raise _refusal(run, cause)
        for leftover in path.parent.glob(f".{run.id}.*.tmp"):
            leftover.unlink(missing_ok=True)
        # It may have been running still, and have gone on while this process waited for the card.
        carry_out(store.load(path), path, site, tasks, observer)


def order_of(run: Run, device: str, out: Path) -> Order:
    return Order(run.kind, run.command, run.jobs[0].method, run.settings, device, out)


def tasks_of(run: Run) -> list[Task]:
    return [_task(run, job) for job in run.jobs]


def _task(run: Run, job: Job) -> Task:
    op = load_op(job.target)
    path = (BUILTIN_ROOT if job.builtin else Path.cwd()) / job.file
    if not store.is_file(path):
        raise _refusal(run, f"{job.file} is not there. Resume from the folder where the run was started")
    if op_hash(op) != job.op_hash:
        raise _refusal(run, f"the definition of {job.op} has changed")
    if impl_hash(path) != job.impl_hash:
        raise _refusal(run, f"the source of {job.file} has changed")
    return Task(op, load_impl(job.impl, path), job)


def mismatch(run: Run, present: Environment, names: Sequence[str]) -> str | None:
    for name in names:
        before, now = getattr(run.environment, name), getattr(present, name)
        if before != now:
            hint = ". If that one is here, name it with --device" if name in ("device", "uuid") else ""
            return f"its {'card' if name == 'uuid' else name} was {before} and is now {now}{hint}"
    return None


def _refusal(run: Run, cause: str) -> UserError:
    return UserError(f"cannot resume {run.id}: {cause}.")
