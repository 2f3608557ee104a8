"""From a selection and a device to a run that lists its jobs."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kbench.engine.config import MethodChoice, RunConfig
from kbench.engine.variants import check_variants, require_method_for_cpu, variants_of
from kbench.problems.configs import Choice, read_choices
from kbench.problems.hashes import impl_hash, op_hash
from kbench.problems.impls import Impl, leaderboard_named
from kbench.problems.op import Op
from kbench.records import store
from kbench.records.labels import case_text
from kbench.records.results import JobKey, job_key
from kbench.records.schema import SCHEMA, Case, Environment, Job, Ranking, Run
from kbench.selection.picks import Selection, resolve_picks
from kbench.selection.select import select
from kbench.system.paths import BUILTIN_ROOT, is_builtin
from kbench.system.project import from_root, in_root
from kbench.text import Notice


@dataclass(frozen=True)
class Task:
    """A job, with the files that it stands for."""

    op: Op
    impl: Impl
    job: Job
    # Its cases were named, and are not simply the op's.
    picked: bool = False
    choices: Sequence[Choice] = ()

    @property
    def is_reference(self) -> bool:
        """A foreign problem's reference is its baseline too."""
        return self.impl.path == self.op.path and not self.impl.entry


def checked_selections(config: RunConfig) -> list[Selection]:
    selections = select(config.query)
    check_variants(config, selections)
    return selections


def plan_run(
    config: RunConfig, environment: Environment, selections: Sequence[Selection], notice: Notice, *, on_gpu: bool
) -> tuple[Run, list[Task]]:
    tasks = plan_tasks(selections, config.method, on_gpu=on_gpu)
    for name in sorted({each.op.name for each in selections if not each.in_set} - {task.op.name for task in tasks}):
        if any(each.impls for each in selections if each.op.name == name):
            notice(f"Leaving out {name}, whose inputs have no gradients.")
            continue
        notice(f"{name} has no impls. Put a file with custom_kernel(data) in {in_root('impls', name)}/.")
    for task in (task for task in tasks if is_builtin(task.op.path) and not task.impl.entry):
        if leaderboard_named(task.impl.path) == (name := task.op.name):
            notice(
                f"{task.job.file} names the leaderboard {name}, the older one, whose data has no output buffer. "
                f"kbench's {name} is {name}_v2. If it fails to unpack its data, run its problem's folder."
            )
    run = new_run(config, environment, tasks)
    run.problem_set = list(dict.fromkeys(each.op.name for each in selections if each.in_set))
    for each in selections:
        if each.whole:
            run.whole_ops.setdefault(each.op.name, []).extend(resolve_picks(each, on_gpu=on_gpu))
    return run, tasks


def new_run(config: RunConfig, environment: Environment, tasks: Sequence[Task]) -> Run:
    return Run(
        schema=SCHEMA,
        id=store.new_id(),
        complete=False,
        kind=config.kind,
        tag=config.tag,
        started=store.now(),
        command=config.command,
        settings=config.settings,
        environment=environment,
        baselines=_baselines(tasks),
        rankings={task.op.name: Ranking(by, task.op.benchmark) for task in tasks if (by := task.op.ranking_by)},
        calls={task.op.name: task.op.calls for task in tasks if task.op.calls},
        jobs=[task.job for task in tasks],
        results=[],
    )


def plan_tasks(selections: Sequence[Selection], choice: MethodChoice, *, on_gpu: bool) -> list[Task]:
    tasks: dict[JobKey, Task] = {}
    # Only for this plan, since a watch plans again after each save.
    hash_of, choices_of = functools.cache(impl_hash), functools.cache(read_choices)
    for selection in selections:
        op, variants = selection.op, variants_of(choice, selection, on_gpu=on_gpu)
        definitions = {mode: op_hash(op, mode) for _, mode in variants}
        for (method, mode), impl in itertools.product(variants, selection.impls):
            builtin = is_builtin(impl.path)
            file = str(impl.path.relative_to(BUILTIN_ROOT)) if builtin else from_root(impl.path)
            job = Job(op.name, impl.name, file, builtin, definitions[mode], hash_of(impl), method, mode=mode)
            job.problem = op.target if op.format.foreign else None
            job.entry, job.module = impl.entry, impl.module
            job = tasks.setdefault(job_key(job), Task(op, impl, job, bool(selection.picks), choices_of(impl))).job
            job.cases = _distinct([*job.cases, *resolve_picks(selection, on_gpu=on_gpu)])
            job.tests = job.tests if selection.picks else _distinct(op.test)
    if not on_gpu:
        require_method_for_cpu([task.job.method for task in tasks.values()])
    ops = list(dict.fromkeys(op for op, *_ in tasks))
    return sorted(tasks.values(), key=lambda task: ops.index(task.op.name))


def _baselines(tasks: Sequence[Task]) -> dict[str, str]:
    """The first that runs of an op's baselines and `eager`."""
    present = {(task.op.name, task.impl.name) for task in tasks}
    return {
        op.name: next(
            (name for name in (op.baseline, *op.other_baselines, "eager") if (op.name, name) in present), op.baseline
        )
        for op in (task.op for task in tasks)
    }


def _distinct(cases: Iterable[Case]) -> list[Case]:
    return list({case_text(case): case for case in cases}.values())
