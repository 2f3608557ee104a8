"""What the parent and a worker say to each other. One request gets one reply."""

import struct
from multiprocessing.connection import Connection
from typing import Any, Literal

import msgspec
from msgspec import Struct

from kbench.problems.configs import Saved
from kbench.problems.op import OpSource
from kbench.records.failure import Failure
from kbench.records.profile import Energy, Trace
from kbench.records.roofline import Roofline
from kbench.records.schema import FORWARD, Accuracy, Case, Config, Environment, Finding, Method
from kbench.timing.sampler import Samples

# The fork server is sent 0 with three descriptors, to fork, or a worker's id, to end it. It replies with that worker's
# id or exit code.
NUMBER = struct.Struct("q")

NO_FLOAT64 = Finding("no-float64", "there was no room to run the reference in float64, so only its own check was used.")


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
    environment: Environment
    sanitized: bool = False
    mode: str = FORWARD
    entry: str | None = None
    module: str | None = None
    saved: list[Saved] = []
    # Other jobs' workers use the GPU too, but for the requests that time something.
    overlaps: bool = False


class Configure(Struct, tag=True):
    """Call the impl with this one of its CONFIGS from now on."""

    number: int


class Prepare(Struct, tag=True):
    """Start the device and warm up on a case, so that a later Load of the same op only has to import the impl."""

    op: OpSource
    method: Method
    environment: Environment
    case: Case
    mode: str
    # For a job's first worker, whose checks use many more of torch's kernels.
    checks: bool = False


class WarmUp(Struct, tag=True):
    """Run the harness's own part of a call, so that its libraries load while another worker is busy."""

    case: Case
    # Also warm the impl up. That is safe only after another worker has finished its builds and its tuning.
    with_impl: bool = False


class Check(Struct, tag=True):
    case: Case
    seeds: int


class Audit(Struct, tag=True):
    """Try the op's tolerance on answers that are known to be wrong."""

    case: Case


class Stress(Struct, tag=True):
    """Check the impl on one kind of stress input."""

    case: Case
    kind: str


class Time(Struct, tag=True):
    """Take `count` samples, or as many as precision and the budget call for."""

    case: Case
    count: int | None = None
    warm_up: bool = True
    most: int | None = None


class TraceCalls(Struct, tag=True):
    case: Case
    calls: int


class Inspect(Struct, tag=True):
    """Find the host's time for a call, and its kernels' local memory."""

    case: Case


class MeasureEnergy(Struct, tag=True):
    case: Case
    gpu: str


class CallUnderNcu(Struct, tag=True):
    """Make one call for the profiler that started this worker."""

    case: Case


class MeasureRoofline(Struct, tag=True):
    environment: Environment
    method: Method
    # With "nothing" the worker only gets ready.
    parts: Literal["nothing", "memory", "all"]


class Release(Struct, tag=True):
    """Give the current case's memory back."""


class UseGpu(Struct, tag=True):
    """A worker sends this ahead of its reply, and waits until it comes back."""

    exclusive: bool


class Described(Struct, tag=True):
    environment: Environment
    # Whether any of the ops says how many bytes or FLOPs a call takes.
    has_work: bool


class FilesInUse(Struct):
    """What an impl from a git revision uses besides that revision's own files."""

    # From the working tree, or built from it.
    shared: list[bytes] = []
    # Modules of the Python environment.
    installed: list[bytes] = []


class Loaded(Struct, tag=True):
    import_s: float
    torch_flags: dict[str, str]
    findings: list[Finding]
    compiled_at_import: bool
    files: FilesInUse
    configs: list[Config]


class Checked(Struct, tag=True):
    accuracy: Accuracy
    findings: list[Finding]
    first_call_s: float
    peak_memory_bytes: int | None
    work_bytes: int | None
    work_flops: int | None
    output_bytes: int
    # The type of the largest floating-point input, as the roofline names it.
    arithmetic: str | None
    files: FilesInUse
    imports_hash: str | None = None


class Stressed(Struct, tag=True):
    # What was changed, and how the result was off.
    problem: str | None = None
    # The impl or the reference raised, and may have left the process in any state.
    raised: bool = False
    out_of_memory: bool = False


class Traced(Struct, tag=True):
    trace: Trace | None
    problem: str | None = None


class Inspected(Struct, tag=True):
    host_us: float
    local_bytes: dict[str, int]


class EnergyMeasured(Struct, tag=True):
    energy: Energy | None
    problem: str | None = None


class RooflineMeasured(Struct, tag=True):
    roofline: Roofline


class Done(Struct, tag=True):
    findings: list[Finding] = []
    # After a warm-up, of one call's inputs and output buffers.
    input_bytes: int = 0


class Unusable(Struct, tag=True):
    """The op or the machine is at fault, so no impl can be judged."""

    message: str


CaseRequest = WarmUp | Check | Audit | Stress | Time | TraceCalls | Inspect | MeasureEnergy | CallUnderNcu
Request = Describe | MeasureRoofline | Prepare | Load | Configure | CaseRequest | Release
Reply = (
    Described
    | RooflineMeasured
    | Loaded
    | Checked
    | Stressed
    | Samples
    | Traced
    | Inspected
    | EnergyMeasured
    | UseGpu
    | Done
    | Failure
    | Unusable
)


def send(channel: Connection, message: Request | Reply) -> None:
    channel.send_bytes(msgspec.msgpack.encode(message))


def receive(channel: Connection, kind: Any) -> Any:
    return msgspec.msgpack.decode(channel.recv_bytes(), type=kind)
