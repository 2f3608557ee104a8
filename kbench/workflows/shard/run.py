"""Shard a run's cases over several GPUs, and merge what each measured."""

import contextlib
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from kbench.engine.config import RunConfig
from kbench.engine.context import describe, with_commit
from kbench.engine.execute import Steps, mark_complete, saved_if_stopped
from kbench.engine.launchers import fork
from kbench.engine.plan import checked_selections, plan_run
from kbench.engine.progress import Progress
from kbench.errors import UserError
from kbench.records import store
from kbench.records.labels import case_text
from kbench.records.results import job_key
from kbench.records.schema import Environment, Result, Run, Shard, SlurmOptions, row_key
from kbench.workflows.resume import environment_mismatch, tasks_of
from kbench.workflows.shard.local import LocalShards
from kbench.workflows.shard.process import ShardLauncher, shard_command
from kbench.workflows.shard.shares import Share, shard_of, sharing, undone
from kbench.workflows.shard.slurm import SlurmShards, require_slurm

# Reading the shards' files takes longer as they grow, and is not to take more than this share of the time.
_MERGING_SHARE = 0.1

# Gives the results that a shard would have measured further, had it finished.
Unfinished = Callable[[Run], list[Result]]


def start_sharded(config: RunConfig, slurm: SlurmOptions | None, progress: Progress, steps: Steps) -> Run:
    selections = checked_selections(config)
    store.check_writable(config.out)
    if slurm:
        require_slurm()
    with fork.open_launcher() as launcher:
        # The ops are imported here first, so that a fault in one is a message and not a lost job.
        first = describe(launcher, "cpu" if slurm else "auto", (each.op for each in selections))
        devices = [] if slurm else _devices(config.device, first)
        models = [describe(launcher, device) for device in devices]
    if len(names := {each.device for each in models}) > 1:
        listed = ", ".join(f"{device} is {each.device}" for device, each in zip(devices, models, strict=True))
        raise UserError(f"--device {config.device}: a run is on one model of GPU, not {len(names)}. {listed}.")
    environment = with_commit(models[0] if models else Environment(), config.out)
    on_gpu = slurm.gpus != "0" if slurm else environment.on_gpu
    run, _ = plan_run(config, environment, selections, progress.notice, on_gpu=on_gpu)
    run.devices, run.slurm = devices, slurm
    steps.begin(run)
    return _run_shards(run, store.run_path(config.out, run), undone(run, []), progress, steps)


def resume_sharded(run: Run, path: Path, progress: Progress, steps: Steps, unfinished: Unfinished) -> Run:
    tasks_of(run)
    if run.slurm:
        require_slurm()
    # Slurm's jobs go on when the process that sent them is killed.
    for index, shard in enumerate(run.shards):
        if not shard.complete and not shard.problem:
            _merge(run, path, index, progress)
            shard.problem = shard.problem or (None if shard.complete else "it was cut short")
    again = [result for result in unfinished(run) if not run.shards[result.shard or 0].complete]
    return _run_shards(run, path, undone(run, again), progress, steps)


def _devices(written: str, first: Environment) -> list[str]:
    if written != "all":
        return written.split(",")
    return [f"cuda:{index}" for index in range(first.cards or 0)] or ["cpu"]


def _run_shards(run: Run, path: Path, shares: Sequence[Share], progress: Progress, steps: Steps) -> Run:
    # What was left half-way starts again.
    restarted, share_of = set(shares), sharing(run)
    run.results = [result for result in run.results if share_of(result, result.case) not in restarted]
    count = min(len(shares), run.slurm.shards if run.slurm else len(run.devices))
    indices = range(len(run.shards), len(run.shards) + count)
    files = [_shard_file(path, index) for index in indices]
    for turn, file in enumerate(files):
        store.check_writable(file.parent)
        store.save(shard_of(run, set(shares[turn::count])), file)
    launcher: ShardLauncher = SlurmShards(run.slurm, run.settings.jobs) if run.slurm else LocalShards(run.devices)
    with saved_if_stopped(run, path):
        try:
            places = launcher.start(files, partial(shard_command, path.parent, steps)) if files else []
            run.shards += map(Shard, places)
            store.save(run, path)
            progress.began(run, path, sum(len(job.cases) for job in run.jobs))
            progress.notice(f"Measuring in: {', '.join(places) or 'nothing is left'}")
            merging_s = 0.0
            while not all(run.shards[index].complete for index in indices) and launcher.running():
                time.sleep(max(launcher.poll_s, merging_s / _MERGING_SHARE))
                began = time.monotonic()
                for index in indices:
                    _merge(run, path, index, progress)
                merging_s = time.monotonic() - began
        except BaseException:
            launcher.stop()
            raise
        finally:
            for index in range(indices.start, len(run.shards)):
                _merge(run, path, index, progress)
    for turn, index in enumerate(indices):
        if not (shard := run.shards[index]).complete:
            shard.problem = shard.problem or _last_output(launcher.log(turn))
            progress.notice(f"The shard in {shard.place} did not finish: {shard.problem}")
    if all(run.shards[index].complete for index in indices):
        mark_complete(run)
    store.save(run, path)
    return run


def _merge(run: Run, path: Path, index: int, progress: Progress) -> None:
    shard, part = run.shards[index], None
    with contextlib.suppress(UserError):
        part = None if shard.complete or shard.problem else store.load(_shard_file(path, index))
    if part is None or part.environment.device is None:
        return
    shard.environment, shard.limits = part.environment, part.limits
    if run.environment.device is None:
        run.environment = part.environment
    if cause := environment_mismatch(run, part.environment, ("device", "torch", "triton", "kbench")):
        shard.problem = f"{cause}."
        return
    run.limits, shard.complete = run.limits or part.limits, part.complete
    others = [result for result in run.results if result.shard != index]
    known = {(row_key(result), result.role) for result in run.results if result.shard == index}
    # Each shard checks the test cases for itself, and one failure of an impl's is enough.
    tested = {job_key(result) for result in others if result.role == "test"}
    own = [each for each in part.results if each.role != "test" or job_key(each) not in tested]
    for result in own:
        result.shard = index
    places = {(job_key(job), case_text(case)): 0 for job in run.jobs for case in (*job.tests, *job.cases)}
    order = {place: number for number, place in enumerate(places)}
    run.results = sorted([*others, *own], key=lambda each: order.get((job_key(each), case_text(each.case)), 0))
    if new := [result for result in own if (row_key(result), result.role) not in known]:
        store.save(run, path)
    for result in new:
        progress.finished(result)


def _shard_file(path: Path, index: int) -> Path:
    return path.parent / "shards" / path.stem / f"{index}.json"


def _last_output(log: Path) -> str:
    try:
        lines = [line for line in log.read_text(errors="replace").splitlines() if not line.startswith("submitit ")]
    except OSError:
        return "it never started"
    return f"{(lines or ['it was killed'])[-1][:300].rstrip('.')}. Its log is {log}"
