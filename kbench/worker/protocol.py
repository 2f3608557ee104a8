"""What the runner and a worker say to each other. One request gets one reply."""

import contextlib
import mmap
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any, Literal

import msgspec
from msgspec import Struct

from kbench.records.profile import Energy, Trace
from kbench.records.roofline import Limits
from kbench.records.schema import Accuracy, Case, Environment, Finding, Method, OpKind, Process, Status, Telemetry
from kbench.text import encodable


class OpSource(Struct, frozen=True):
    name: str
    path: bytes
    inputs: tuple[str, ...]
    in_place: tuple[str, ...]
    kind: OpKind = "own"
    # Of a GPU MODE problem: the file behind each module's name, and whether its generator takes a seed.
    modules: tuple[tuple[str, bytes], ...] = ()
    seeded: bool = False


class Describe(Struct, tag=True):
    """Report the device, and make sure that these ops can be imported."""

    device: str
    ops: list[OpSource]


class Load(Struct, tag=True):
    op: OpSource
    impl: bytes
    method: Method
    seed: int
    process: int
    gpu: str | None
    sanitizing: bool = False


class Prepare(Struct, tag=True):
    """Start the device and rehearse a case, so that a later Load of the same op only has to import the impl."""

    op: OpSource
    method: Method
    gpu: str | None
    case: Case


class Rehearse(Struct, tag=True):
    """Run the harness's own part of a call, so that its libraries load while another worker is busy."""

    case: Case
    # Also call the impl once. That is safe only after another worker has finished its builds and its tuning.
    with_impl: bool = False


class Check(Struct, tag=True):
    case: Case
    seeds: int


class Audit(Struct, tag=True):
    """Try the op's tolerance on answers that are known to be wrong."""

    case: Case


class Time(Struct, tag=True):
    """Take `count` samples, or as many as precision and the budget call for."""

    case: Case
    count: int | None = None


class TraceCalls(Struct, tag=True):
    case: Case
    calls: int


class Inspect(Struct, tag=True):
    """Find the host's time for a call, and its kernels' local memory."""

    case: Case


class Meter(Struct, tag=True):
    case: Case
    gpu: str


class Expose(Struct, tag=True):
    """Make one call for the profiler that started this worker."""

    case: Case


class MeasureLimits(Struct, tag=True):
    gpu: str
    method: Method
    # With "nothing" the worker only gets ready.
    parts: Literal["nothing", "memory", "all"]


class Release(Struct, tag=True):
    """Give the current case's memory back."""


class Described(Struct, tag=True):
    environment: Environment


class Loaded(Struct, tag=True):
    import_s: float
    torch_flags: dict[str, str]
    findings: list[Finding]


class Checked(Struct, tag=True):
    accuracy: Accuracy
    findings: list[Finding]
    first_call_s: float
    peak_memory_bytes: int | None
    work_bytes: int | None
    work_flops: int | None
    imports_hash: str
    output_bytes: int
    # The type of the largest floating-point input, as the limits name it.
    arithmetic: str | None


class Timed(Struct, tag=True):
    process: Process
    accuracy: Accuracy
    findings: list[Finding]
    telemetry: Telemetry | None


class Traced(Struct, tag=True):
    trace: Trace | None
    problem: str | None = None


class Inspected(Struct, tag=True):
    host_us: float
    local_bytes: dict[str, int]


class Metered(Struct, tag=True):
    energy: Energy | None
    problem: str | None = None


class Gauged(Struct, tag=True):
    limits: Limits


class Done(Struct, tag=True):
    findings: list[Finding] = []


class Failed(Struct, tag=True):
    status: Status
    message: str
    accuracy: Accuracy | None = None


class Unusable(Struct, tag=True):
    """The op or the machine is at fault, so no impl can be judged."""

    message: str


CaseRequest = Rehearse | Check | Audit | Time | TraceCalls | Inspect | Meter | Expose
Request = Describe | MeasureLimits | Prepare | Load | CaseRequest | Release
Reply = Described | Gauged | Loaded | Checked | Timed | Traced | Inspected | Metered | Done | Failed | Unusable


class Rejected(Exception):
    """An impl did not pass a case."""

    def __init__(self, status: Status, message: str, accuracy: Accuracy | None = None) -> None:
        super().__init__(message)
        self.failed = Failed(status, encodable(message), accuracy)


def send(channel: Connection, message: Request | Reply) -> None:
    channel.send_bytes(msgspec.msgpack.encode(message))


def receive(channel: Connection, kind: Any) -> Any:
    return msgspec.msgpack.decode(channel.recv_bytes(), type=kind)


class Pulse:
    """Eight shared bytes that say since when the worker has been in the impl's code, or in its own.

    The time-out then applies to the impl alone, and nothing has to wake the runner while a call is being timed.
    """

    SIZE = 8

    def __init__(self, descriptor: int) -> None:
        self._value = memoryview(mmap.mmap(descriptor, self.SIZE)).cast("d")
        self._now = time.monotonic

    @contextlib.contextmanager
    def in_impl(self) -> Iterator[None]:
        self._value[0] = self._now()
        try:
            yield
        finally:
            self._value[0] = -self._now()

    def read(self) -> tuple[bool, float]:
        value = self._value[0]
        return value > 0, abs(value)
