"""Set up a run: start the fork server, find the device, lock it and get its roofline."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import msgspec

from kbench.engine.config import RunConfig
from kbench.engine.gpu_access import GpuAccess, OverlappingAccess
from kbench.engine.launchers import fork
from kbench.engine.launchers.sanitizer import Sanitizer, open_sanitizer
from kbench.engine.lock import gpu_lock
from kbench.engine.process import Launcher, Worker
from kbench.engine.roofline import cached_roofline, gpu_roofline
from kbench.errors import UserError
from kbench.problems.op import Op
from kbench.records import store
from kbench.records.failure import Rejected
from kbench.records.roofline import Roofline
from kbench.records.schema import Environment, Finding, Method, Settings
from kbench.system.git import commit_and_dirty
from kbench.text import Notice
from kbench.timing.methods import METHODS
from kbench.worker.protocol import Describe, Described

_FOR_MANY_WORKERS = {
    # The driver makes and ends one context at a time, and a third of that is for copy queues, eight to each engine.
    "CUDA_DEVICE_MAX_COPY_CONNECTIONS": "1",
    # Each worker has a thread for each core, and those would spin on the cores that the other workers need.
    "OMP_WAIT_POLICY": "PASSIVE",
}


@dataclass(frozen=True)
class RunContext:
    """What all the jobs of a run share."""

    config: RunConfig
    launcher: Launcher
    environment: Environment
    roofline: Roofline | None
    # The name of the method by which it was measured. It says nothing of times by another.
    roofline_method: str | None
    # Gives up the GPU's lock before the context ends.
    unlock: Callable[[], None]
    sanitizer: Sanitizer | None
    # An op is audited once for each case and mode, by whichever impl's worker gets there first.
    audits: dict[tuple[str, str, str], list[Finding]] = field(default_factory=dict)
    # Workers warm the impl up side by side, which is quicker but takes more memory.
    warm_up_together: bool = False
    gpu: GpuAccess = field(default_factory=GpuAccess)

    @property
    def traces(self) -> bool:
        return self.config.trace == "full" or (self.config.trace == "kernels" and self.environment.on_gpu)

    def overlapping(self, access: OverlappingAccess) -> "RunContext":
        """For one job that shares the GPU."""
        return replace(self, launcher=access.start_worker, gpu=access, warm_up_together=True)


@contextlib.contextmanager
def open_context(config: RunConfig, ops: Iterable[Op] | None, notice: Notice) -> Iterator[RunContext]:
    """`ops` is None where they are not known yet."""
    store.check_writable(config.out)
    # In this order, so that the workers leave the GPU before the next run gets it.
    with contextlib.ExitStack() as lock, contextlib.ExitStack() as workers:
        launcher = workers.enter_context(fork.open_launcher(_FOR_MANY_WORKERS if config.starts_many_workers else {}))
        described = _described(launcher, config.device, ops or ())
        environment = with_commit(described.environment, config.out)
        sanitizer = None
        if config.settings.sanitizer:
            if not environment.on_gpu:
                raise UserError("--sanitize needs a GPU, and none is in use. See `kbench doctor`.")
            sanitizer = workers.enter_context(open_sanitizer(config.settings.sanitizer))
            launcher = partial(Worker, sanitizer)
        if not environment.on_gpu and config.device == "auto":
            notice("No GPU found: running the CPU-sized cases on the CPU. See `kbench doctor`.")
        lock.enter_context(gpu_lock(environment.uuid, timing=config.timed, notice=notice))
        names = config.method.methods or [Method().name]
        name = next((each for each in names if config.with_roofline and not METHODS[each].batching), None)
        method = Method(name or "", config.method.cache)
        # No table shows it for an op that does not say what its work is. A profile's advice uses it for any op.
        if name and (ops is None or described.has_work or config.trace == "full"):
            roofline = gpu_roofline(launcher, environment, method, notice)
        else:
            roofline = cached_roofline(environment, method) if name else None
        yield RunContext(config, launcher, environment, roofline, name, lock.close, sanitizer)


def describe(launcher: Launcher, device: str, ops: Iterable[Op] = ()) -> Environment:
    return _described(launcher, device, ops).environment


def _described(launcher: Launcher, device: str, ops: Iterable[Op]) -> Described:
    """The worker is left running. It has no CUDA context, but keeps the driver loaded for the workers that follow."""
    worker = launcher(None, Settings().timeout_s)
    try:
        return worker.ask(Describe(device, list({op.source() for op in ops})), Described)
    except Rejected as rejection:
        raise UserError(f"cannot start a worker and import the ops: {rejection}") from None


def with_commit(environment: Environment, out: Path) -> Environment:
    commit, dirty = commit_and_dirty(out)
    return msgspec.structs.replace(environment, git_commit=commit, git_dirty=dirty)
