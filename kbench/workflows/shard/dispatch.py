"""Start or resume a run, on one card or on several."""

from collections.abc import Sequence
from pathlib import Path

from kbench.engine.context import Observer, Order, start_run
from kbench.engine.jobs import planned_rows
from kbench.errors import UserError
from kbench.records import store
from kbench.records.schema import TIMED_KINDS, Run
from kbench.selection.picks import Selection
from kbench.workflows.resume import resume_run


def start_any(order: Order, selections: Sequence[Selection], observer: Observer) -> None:
    if order.slurm or _is_several(order.device):
        from kbench.workflows.shard.run import start_spread

        start_spread(order, selections, observer)
    else:
        start_run(order, selections, observer)


def resume_any(run: Run, path: Path, device: str, observer: Observer) -> None:
    if run.kind not in TIMED_KINDS or not run.jobs:
        raise UserError(f"{path}: only a run that `kbench run` or `kbench nightly` started can be resumed")
    if run.complete:
        observer.notice(f"{run.id} is complete already.")
        store.save(run, path)  # A kill between the two files leaves the CSV one step behind.
        observer.began(run, path, sum(len(planned_rows(job, run.kind)) for job in run.jobs))
    elif run.slurm or run.devices:
        from kbench.workflows.shard.run import resume_spread

        run.devices = run.devices if device in ("auto", "all") or run.slurm else device.split(",")
        resume_spread(run, path, observer)
    elif _is_several(device):
        raise UserError(f"cannot resume {run.id} on --device {device}: it was started on one card")
    else:
        resume_run(run, path, device, observer)


def _is_several(device: str) -> bool:
    return device == "all" or "," in device
