"""What one call does. These are part of the result file, so add fields and change none."""

from collections.abc import Sequence

from msgspec import Struct

Shape = tuple[int, int, int]


class Launch(Struct, kw_only=True):
    """`count` launches of one name and shape, with their total time. On the CPU it is one of torch's operators."""

    # kernel, memcpy, memset or operator.
    kind: str
    name: str
    time_us: float
    count: int = 1
    grid: Shape | None = None
    block: Shape | None = None
    registers: int | None = None
    shared_bytes: int | None = None
    size_bytes: int | None = None


class TracedLaunch(Launch, kw_only=True):
    """One launch in its place. Times count from the start of the call on the host."""

    full_name: str
    start_us: float
    # How long nothing ran before it.
    gap_us: float = 0.0
    stream: int | None = None
    # The torch operator that launched it, and when.
    operator: str | None = None
    queued_us: float | None = None
    # For each thread: spilled registers, and arrays that the compiler could not keep in registers.
    local_bytes: int | None = None


class HostEvent(Struct, frozen=True):
    """A torch operator or a CUDA call, as slow as the profiler makes it."""

    name: str
    start_us: float
    time_us: float
    thread: int


class Trace(Struct, kw_only=True):
    steps: list[TracedLaunch]
    # The time in which at least one step ran.
    busy_us: float
    traced_host_us: float
    host_events: list[HostEvent]
    syncs: list[str]
    allocations: int
    allocated_bytes: int
    # The most that the call's own allocations held at once.
    peak_bytes: int
    # Calls of cudaMalloc and its like, which torch's allocator exists to avoid.
    driver_allocations: int


class Counters(Struct, kw_only=True):
    """One kernel, as Nsight Compute sees it."""

    name: str
    time_us: float | None
    sm_pct: float | None
    memory_pct: float | None
    dram_pct: float | None
    dram_read_bytes: int | None
    dram_written_bytes: int | None
    occupancy_pct: float | None
    possible_occupancy_pct: float | None
    l1_hit_pct: float | None
    l2_hit_pct: float | None
    # The main reasons, as shares of the cycles in which a warp waited.
    stalls_pct: dict[str, float]


class Energy(Struct, kw_only=True):
    """Of the whole GPU, over calls made back to back."""

    per_call_j: float
    above_idle_j: float
    power_w: float
    idle_w: float
    calls: int
    per_call_us: float
    power_limit_w: float | None
    # None where NVML does not say.
    capped: bool | None
    sm_clock_min_mhz: int | None


class Profile(Struct, kw_only=True):
    trace: Trace | None = None
    # In a loop of calls, without a profiler, and with nothing queued before the call.
    host_us: float | None = None
    counters: list[Counters] | None = None
    ncu_report: str | None = None
    energy: Energy | None = None
    # Why a part that was asked for is null, by its name: trace, host, ncu or energy.
    problems: dict[str, str] = {}


def grouped(steps: Sequence[Launch]) -> list[Launch]:
    """One entry for each name and shape, in the order of their first launches."""
    groups: dict[tuple[object, ...], Launch] = {}
    for step in steps:
        fields = {name: getattr(step, name) for name in Launch.__struct_fields__ if name not in ("time_us", "count")}
        group = groups.setdefault(tuple(fields.values()), Launch(**fields, time_us=0, count=0))
        group.time_us, group.count = round(group.time_us + step.time_us, 3), group.count + step.count
    return list(groups.values())


def time_by_name(launches: Sequence[Launch]) -> dict[str, float]:
    times: dict[str, float] = {}
    for launch in launches:
        times[launch.name] = times.get(launch.name, 0) + launch.time_us
    return times
