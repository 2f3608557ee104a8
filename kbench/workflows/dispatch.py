"""Start or resume a run where it was asked for: on one device, on several, or on Slurm."""

from pathlib import Path

from kbench.engine.config import RunConfig
from kbench.engine.execute import PLAIN, Steps
from kbench.engine.progress import Progress
from kbench.errors import UserError
from kbench.records import store
from kbench.records.schema import Run, SlurmOptions
from kbench.workflows.resume import require_resumable, resume_on_device
from kbench.workflows.run import run_on_device
from kbench.workflows.shard.run import Unfinished, resume_sharded, start_sharded


def start_run(config: RunConfig, slurm: SlurmOptions | None, progress: Progress, steps: Steps = PLAIN) -> Run:
    if slurm or is_several(config.device):
        return start_sharded(config, slurm, progress, steps)
    return run_on_device(config, progress, steps)


def resume_run(
    run: Run, path: Path, device: str, progress: Progress, steps: Steps = PLAIN, unfinished: Unfinished = lambda _: []
) -> Run:
    require_resumable(run, path)
    if run.complete:
        progress.notice(f"{run.id} is complete already.")
        store.save(run, path)  # A kill between the two files leaves the CSV one step behind.
        progress.began(run, path, len(run.results))
        return run
    if run.slurm or run.devices:
        run.devices = run.devices if device in ("auto", "all") or run.slurm else device.split(",")
        return resume_sharded(run, path, progress, steps, unfinished)
    if is_several(device):
        raise UserError(f"cannot resume {run.id} on --device {device}: it was started on one GPU")
    return resume_on_device(run, path, device, progress, steps)


def is_several(device: str) -> bool:
    return device == "all" or "," in device
