"""Spread a run's cases over several cards, and merge what each measured."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from kbench.engine.context import Observer, Order, describe, finish, planned_run
from kbench.engine.launchers.fork import fork_server
from kbench.errors import UserError
from kbench.records import store
from kbench.records.schema import Environment, Run, Shard, case_text
from kbench.selection.picks import Selection
from kbench.system.git import commit_and_dirty
from kbench.workflows.nightly.remeasure import load_past, suspects
from kbench.workflows.resume import mismatch, tasks_of
from kbench.workflows.shard.slurm import Cards, Fleet, JobArray, require_slurm

_Unit = tuple[str, str]


def start_spread(order: Order, selections: Sequence[Selection], observer: Observer) -> None:
    store.check_writable(order.out)
    if order.slurm:
        require_slurm()
    with fork_server() as server:
        # The ops are imported here first, so that a fault in one is a message and not a lost job.
        first = describe(server, "cpu" if order.slurm else "auto", (each.op for each in selections))
        devices = [] if order.slurm else _devices(order.device, first)
        models = [describe(server, device) for device in devices]
    if len(names := {each.device for each in models}) > 1:
        listed = ", ".join(f"{device} is {each.device}" for device, each in zip(devices, models, strict=True))
        raise UserError(f"--device {order.device}: a run is on one model of card, not {len(names)}. {listed}.")
    commit, dirty = commit_and_dirty(order.out)
    environment = msgspec.structs.replace(models[0] if models else Environment(), git_commit=commit, git_dirty=dirty)
    on_gpu = order.slurm.gpus != "0" if order.slurm else environment.uuid is not None
    run, _ = planned_run(order, environment, selections, observer, on_gpu=on_gpu)
    run.devices, run.slurm = devices, order.slurm
    _carry_out(run, order.out / f"{run.id}.json", observer)


def resume_spread(run: Run, path: Path, observer: Observer) -> None:
    tasks_of(run)
    if run.slurm:
        require_slurm()
    # Slurm's jobs go on when the process that sent them is killed.
    for index, shard in enumerate(run.shards):
        if not shard.complete and not shard.problem:
            _merge(run, path, index, observer)
            shard.problem = shard.problem or (None if shard.complete else "it was cut short")
    _carry_out(run, path, observer)


def _devices(written: str, first: Environment) -> list[str]:
    if written != "all":
        return written.split(",")
    return [f"cuda:{index}" for index in range(first.cards or 0)] or ["cpu"]


def _carry_out(run: Run, path: Path, observer: Observer) -> None:
    units = _undone(run, path, observer)
    # All impls of a case are on one card, so a case that was left half-way starts again.
    run.results = [result for result in run.results if (result.op, case_text(result.case)) not in units]
    count = min(len(units), run.slurm.shards if run.slurm else len(run.devices))
    indices = range(len(run.shards), len(run.shards) + count)
    files = [_shard_file(path, index) for index in indices]
    for turn, file in enumerate(files):
        store.check_writable(file.parent)
        store.save(_share(run, units[turn::count]), file)
    fleet: Fleet = JobArray(run.slurm) if run.slurm else Cards(run.devices)
    try:
        run.shards += [Shard(place) for place in (fleet.start(files, path.parent) if files else [])]
        store.save(run, path)
        observer.began(run, path, sum(len(job.cases) for job in run.jobs))
        observer.notice(f"Measuring in: {', '.join(run.shards[index].place for index in indices) or 'nothing is left'}")
        while files and not all(run.shards[index].complete for index in indices) and fleet.running():
            time.sleep(fleet.poll_s)
            for index in indices:
                _merge(run, path, index, observer)
    except BaseException:
        fleet.stop()
        raise
    finally:
        for index in range(indices.start, len(run.shards)):
            _merge(run, path, index, observer)
    for turn, index in enumerate(indices):
        if not (shard := run.shards[index]).complete:
            shard.problem = shard.problem or _last_words(fleet.log(turn))
            observer.notice(f"The shard in {shard.place} did not finish: {shard.problem}")
    if all(run.shards[index].complete for index in indices):
        finish(run)
    store.save(run, path)


def _undone(run: Run, path: Path, observer: Observer) -> list[_Unit]:
    done = {(each.op, each.impl, case_text(each.case)) for each in run.results if each.role == "benchmark"}
    if run.night and run.results:
        doubted = suspects(run, load_past(run, store.entries(path.parent), observer.notice))
        finished = [shard.complete for shard in run.shards]
        done -= {(each.op, each.impl, case_text(each.case)) for each in doubted if not finished[each.shard or 0]}
    rows = ((job.op, job.impl, case_text(case)) for job in run.jobs for case in job.cases)
    return list(dict.fromkeys((op, case) for op, impl, case in rows if (op, impl, case) not in done))


def _share(run: Run, units: Sequence[_Unit]) -> Run:
    jobs = [
        msgspec.structs.replace(job, cases=[case for case in job.cases if (job.op, case_text(case)) in units])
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


def _merge(run: Run, path: Path, index: int, observer: Observer) -> None:
    shard, part = run.shards[index], None
    with contextlib.suppress(UserError):
        part = None if shard.complete or shard.problem else store.load(_shard_file(path, index))
    if part is None or part.environment.device is None:
        return
    shard.environment, shard.limits = part.environment, part.limits
    if run.environment.device is None:
        run.environment = part.environment
    if cause := mismatch(run, part.environment, ("device", "torch", "triton", "kbench")):
        shard.problem = f"{cause}."
        return
    run.limits, shard.complete = run.limits or part.limits, part.complete
    others = [result for result in run.results if result.shard != index]
    known = sum(result.shard == index for result in run.results)
    # Each shard checks the test cases for itself, and one failure of an impl's is enough.
    tested = {(result.op, result.impl) for result in others if result.role == "test"}
    own = [each for each in part.results if each.role != "test" or (each.op, each.impl) not in tested]
    for result in own:
        result.shard = index
    places = {(job.op, job.impl, case_text(case)): 0 for job in run.jobs for case in (*job.tests, *job.cases)}
    order = {place: number for number, place in enumerate(places)}
    run.results = sorted([*others, *own], key=lambda each: order.get((each.op, each.impl, case_text(each.case)), 0))
    if own[known:]:
        store.save(run, path)
    for result in own[known:]:
        observer.finished(result)


def _shard_file(path: Path, index: int) -> Path:
    return path.parent / "shards" / path.stem / f"{index}.json"


def _last_words(log: Path) -> str:
    try:
        lines = [line for line in log.read_text(errors="replace").splitlines() if not line.startswith("submitit ")]
    except OSError:
        return "it never started"
    return f"{(lines or ['it was killed'])[-1][:300].rstrip('.')}. Its log is {log}"
