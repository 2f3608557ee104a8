"""From a selection and a device to the list of jobs."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec

from kbench.errors import UserError, unknown
from kbench.problems.files import BUILTIN_ROOT, is_builtin, shown
from kbench.problems.hashes import impl_hash, op_hash
from kbench.problems.impls import Impl
from kbench.problems.op import Op
from kbench.records.schema import Case, Job, Method, case_text
from kbench.selection.picks import Selection, resolve_picks
from kbench.worker.protocol import OpSource


@dataclass(frozen=True)
class Task:
    """A job, with the files that it stands for."""

    op: Op
    impl: Impl
    job: Job
    # Its cases were named, and are not simply the op's.
    picked: bool = False


def check_method(method: Method, selections: Sequence[Selection]) -> None:
    if method.name == "leaderboard" and method.cache == "warm":
        raise UserError("--method leaderboard always overwrites the cache, so it cannot go with --cache warm")
    inputs = {name for selection in selections for name in selection.op.inputs}
    for name in method.constant:
        if name not in inputs:
            raise unknown("input for --constant", name, inputs)
        if any(name in selection.op.in_place for selection in selections):
            raise UserError(f"--constant {name}: the op lets impls overwrite that input, so it cannot stay fixed")


def plan(selections: Sequence[Selection], method: Method, *, on_gpu: bool) -> list[Task]:
    tasks: dict[tuple[str, str], Task] = {}
    for selection in selections:
        op, definition = selection.op, op_hash(selection.op)
        own_method = msgspec.structs.replace(
            method,
            name="host" if method.name == "held" and not on_gpu else method.name,
            constant=tuple(name for name in op.inputs if name in (*method.constant, *op.constant)),
        )
        for impl in selection.impls:
            builtin = is_builtin(impl.path)
            file = str(impl.path.relative_to(BUILTIN_ROOT)) if builtin else shown(impl.path)
            job = Job(op.name, impl.name, file, builtin, definition, impl_hash(impl.path), own_method)
            job.problem = None if op.kind == "own" else op.target
            job = tasks.setdefault((op.name, impl.name), Task(op, impl, job, bool(selection.picks))).job
            job.cases = distinct([*job.cases, *resolve_picks(selection, on_gpu=on_gpu)])
            job.tests = job.tests if selection.picks else distinct(op.test)
    ops = list(dict.fromkeys(op for op, _ in tasks))
    return sorted(tasks.values(), key=lambda task: ops.index(task.op.name))


def distinct(cases: Iterable[Case]) -> list[Case]:
    return list({case_text(case): case for case in cases}.values())


def source(op: Op) -> OpSource:
    modules = tuple((name, os.fsencode(path)) for name, path in op.modules.items())
    return OpSource(op.name, os.fsencode(op.path), op.inputs, op.in_place, op.kind, modules, op.seeded)
