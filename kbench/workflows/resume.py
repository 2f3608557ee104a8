"""Finish an interrupted run, if all that it measured is still as it was."""

import functools
from collections.abc import Sequence
from pathlib import Path

from kbench.engine.config import MethodChoice, RunConfig
from kbench.engine.context import open_context
from kbench.engine.execute import Steps, execute
from kbench.engine.plan import Task
from kbench.engine.progress import Progress
from kbench.errors import UserError
from kbench.problems.configs import read_choices
from kbench.problems.formats import load_op
from kbench.problems.hashes import impl_hash, op_hash
from kbench.problems.impls import load_candidate
from kbench.problems.op import Op
from kbench.records import store
from kbench.records.labels import impl_file
from kbench.records.schema import MODES, RESUMED_BY, Environment, Job, Run
from kbench.system.paths import is_file
from kbench.timing.methods import find_method, method_name

# One run has one environment, so its results must not come from two.
_MUST_MATCH = ("device", "uuid", "driver", "cuda", "torch", "triton", "kbench")


def resume_on_device(run: Run, path: Path, device: str, progress: Progress, steps: Steps) -> Run:
    tasks = tasks_of(run)
    if device == "auto" and run.environment.device_type == "cpu":
        device = "cpu"
    with open_context(config_of(run, device, path.parent), (task.op for task in tasks), progress.notice) as context:
        if cause := environment_mismatch(run, context.environment, _MUST_MATCH):
            raise _refusal(run, cause)
        for leftover in path.parent.glob(f".{run.id}.*.tmp"):
            leftover.unlink(missing_ok=True)
        # It may have been running still, and have gone on while this process waited for the GPU.
        return execute(store.load(path), path, context, tasks, progress, steps)


def require_resumable(run: Run, path: Path) -> None:
    if run.kind not in RESUMED_BY or not run.jobs:
        raise UserError(f"{path}: only a run that `kbench run` or `kbench nightly` started can be resumed")
    # Saving it again would drop whatever this version cannot read.
    unknown = [f"the method {job.method.name}" for job in run.jobs if not find_method(job.method)]
    modes = [*(job.mode for job in run.jobs), *(result.mode for result in run.results)]
    unknown += [f"the mode {mode}" for mode in modes if mode not in MODES]
    if unknown:
        raise _refusal(run, f"this kbench does not know {unknown[0]}. Upgrade kbench")


def config_of(run: Run, device: str, out: Path) -> RunConfig:
    """The jobs have their own methods. The config's only decide how the roofline is measured."""
    choice = MethodChoice(tuple(method_name(job.method) for job in run.jobs), cache=run.jobs[0].method.cache)
    return RunConfig(kind=run.kind, method=choice, settings=run.settings, device=device, out=out)


def tasks_of(run: Run) -> list[Task]:
    op_of, hash_of = functools.cache(load_op), functools.cache(lambda target, mode: op_hash(op_of(target), mode))
    return [_task(run, job, op_of(job.target), hash_of(job.target, job.mode)) for job in run.jobs]


def _task(run: Run, job: Job, op: Op, definition: str) -> Task:
    path = impl_file(job)
    if not is_file(path):
        raise _refusal(run, f"{job.file} is not there. Resume from the folder where the run was started")
    if definition != job.op_hash:
        raise _refusal(run, f"the definition of {job.op} has changed")
    impl = load_candidate(job.impl, path, job.entry, job.module)
    if impl_hash(impl) != job.impl_hash:
        raise _refusal(run, f"the source of {job.file} has changed")
    return Task(op, impl, job, choices=read_choices(impl))


def environment_mismatch(run: Run, present: Environment, names: Sequence[str]) -> str | None:
    for name in names:
        before, now = getattr(run.environment, name), getattr(present, name)
        if before != now:
            hint = ". If that one is here, name it with --device" if name in ("device", "uuid") else ""
            return f"its {'GPU' if name == 'uuid' else name} was {before} and is now {now}{hint}"
    return None


def _refusal(run: Run, cause: str) -> UserError:
    return UserError(f"cannot resume {run.id}: {cause}.")
