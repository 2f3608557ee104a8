"""The result file. Stored runs must open in every later release: add fields with defaults, and change none."""

from typing import Literal

from msgspec import Struct, field

from kbench.records.profile import Launch, Profile
from kbench.records.roofline import Roofline, RooflineShare

SCHEMA = 1

WORKING_TREE = "the working tree"
TUNE, BENCH, QUICK = "tune", "bench", "quick"
# A later release may store other kinds of run and other modes. Such a run opens, but is not compared.
KINDS = ("run", "test", "profile", "compare", "nightly", "baseline", TUNE, BENCH, QUICK)
# Why a run of each of these kinds cannot be compared with another.
NOT_COMPARED = {
    "test": "a run of `kbench test` has no times to compare",
    TUNE: "a run of `kbench tune` has a time for each configuration. Save the choice, and compare runs of `kbench run`",
    BENCH: "bench() samples one process, which is too few to compare runs by. Use `kbench.run`",
    QUICK: "--quick samples one process, which is too few for a verdict. Run it again without --quick",
}
FORWARD = "fwd"
MODES = (FORWARD, "bwd", "fwd_bwd")
REFERENCE_IMPLS = ("eager", "compile")
BARELY_PCT = 2
# The kinds that only time a selection, and so make up the history.
TIMED_KINDS = ("run", "nightly")
# The kinds that can be resumed, and the command that does it.
RESUMED_BY = {"run": "run", QUICK: "run", "nightly": "nightly"}

Case = dict[str, int | float | str]
# One of an impl's CONFIGS. A value of any other type is stored as text.
Config = dict[str, int | float | str | bool | None]
Role = Literal["benchmark", "test"]
RankingRule = Literal["last", "mean", "geom"]
Status = Literal["pass", "wrong", "invalid", "error", "crash", "timeout", "oom", "skipped"]


class Finding(Struct, frozen=True):
    code: str
    message: str


class Method(Struct, frozen=True):
    """How a time was taken. Times taken by different methods are different quantities."""

    name: str = "held"
    cache: str = "cold"
    constant: tuple[str, ...] = ()


class Accuracy(Struct, frozen=True):
    """The worst that any of the checked calls did against the reference."""

    calls: int
    max_abs_error: float | None
    max_rel_error: float | None
    tolerance_used_pct: float | None


class Telemetry(Struct, frozen=True):
    """What NVML reported just after the timed calls."""

    sm_clock_min_mhz: int | None = None
    sm_clock_max_mhz: int | None = None
    memory_clock_mhz: int | None = None
    temperature_c: int | None = None
    power_w: float | None = None
    throttle_reasons: tuple[str, ...] | None = None
    memory_used_bytes: int | None = None
    gpu_processes: int | None = None


class Process(Struct):
    """One worker process's share of a result."""

    samples_us: list[float]
    host_us: float | None = None
    discarded: int = 0
    tuning: dict[str, str] = {}
    # On the CPU: the time of the host load probe, a fixed piece of work that runs between the samples.
    pace_us: float | None = None
    # Each sample is the time of this many calls, divided by their number.
    calls: int = 1


class Result(Struct, kw_only=True):
    op: str
    impl: str
    case: Case
    status: Status
    message: str | None = None
    time_us: float | None = None
    mean_us: float | None = None
    spread_pct: float | None = None
    findings: list[Finding] = []
    role: Role = "benchmark"
    method: Method | None = None
    mode: str = FORWARD
    op_hash: str | None = None
    impl_hash: str | None = None
    # Of the modules that it imported from the current folder.
    imports_hash: str | None = None
    config: Config | None = None
    # Whether `kbench tune` chose that one.
    tuned: bool = False
    # Its verdict in a nightly run, and how many of the processes, the last ones, measured it again.
    verdict: str | None = None
    remeasured: int = 0
    # Its index among the run's shards.
    shard: int | None = None
    accuracy: Accuracy | None = None
    import_s: float | None = None
    first_call_s: float | None = None
    work_bytes: int | None = None
    work_flops: int | None = None
    peak_memory_bytes: int | None = None
    limit: RooflineShare | None = None
    kernel_time_us: float | None = None
    kernels: list[Launch] | None = None
    # Why those two are null for a result that has a time.
    kernels_problem: str | None = None
    profile: Profile | None = None
    telemetry: Telemetry | None = None
    torch_flags: dict[str, str] = {}
    log: str | None = None
    reproduce: str | None = None
    samples_us: list[float] = []
    processes: list[Process] = []

    def __repr__(self) -> str:
        return _brief(self, "op", "impl", "case", "status", "time_us", "spread_pct", "message", "findings")


class Environment(Struct, frozen=True):
    device: str | None = None
    device_type: str | None = None
    uuid: str | None = None
    arch: str | None = None
    memory_bytes: int | None = None
    # How many GPUs torch sees.
    cards: int | None = None
    driver: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    torch: str | None = None
    triton: str | None = None
    python: str | None = None
    platform: str | None = None
    kbench: str | None = None
    git_commit: str | None = None
    git_dirty: bool | None = None

    @property
    def on_gpu(self) -> bool:
        return self.uuid is not None


class Settings(Struct, frozen=True):
    seed: int = 0
    seeds: int = 3
    processes: int = 3
    timeout_s: float = 300.0
    strict: bool = False
    sanitizer: str | None = None
    budget_s: float | None = None
    ncu: bool = False
    energy: bool = False
    # A run that was stored without it had no stress inputs.
    stress: str = "off"
    # How many impls were built and checked at once.
    jobs: int = 1


class Job(Struct):
    """What one impl was asked to do. A run lists its jobs, so that it can tell undone from never asked for."""

    op: str
    impl: str
    file: str
    builtin: bool
    op_hash: str
    impl_hash: str
    method: Method
    tests: list[Case] = []
    cases: list[Case] = []
    # The path of a GPU MODE or KernelBench problem.
    problem: str | None = None
    mode: str = FORWARD
    # The NAME of FILE.py:NAME or of package.module:NAME, and the module of the latter.
    entry: str | None = None
    module: str | None = None

    @property
    def target(self) -> str:
        return self.problem or self.op

    @property
    def found_by_name(self) -> bool:
        return not self.entry and self.file == f"impls/{self.op}/{self.impl}.py"


class ImplPair(Struct, frozen=True):
    """Two impls of a live comparison, by their names among the run's results. A revision may lack one of them."""

    op: str
    name: str
    a: str | None
    b: str | None
    # The path that the user gave, for an impl that is not found by its name.
    file: str | None = None


class Shard(Struct):
    """A share of a run's cases, measured on one GPU."""

    # What was asked for: cuda:1, or a Slurm job's id.
    place: str
    complete: bool = False
    environment: Environment | None = None
    limits: Roofline | None = None
    problem: str | None = None


class SlurmOptions(Struct, frozen=True):
    shards: int = 4
    partition: str | None = None
    # As in --gres=gpu:h100:1, without the first word. "0" runs on the CPU.
    gpus: str = "1"
    minutes: int = 60


class Nightly(Struct, kw_only=True):
    suite: str
    # In percent, by op or op/impl. The one under "" is for all other rows.
    thresholds: dict[str, float] = {}
    # The suite lists no ops, so one that has gone is missing.
    everything: bool = False
    budget_s: float | None = None
    keep: int | None = None
    # The runs that the baseline was made of, after this nightly run.
    baseline: list[str] = []
    # How many of its rows had no baseline, and became it.
    adopted: int = 0
    # None until it has been judged.
    exit_code: int | None = None
    # Why it did not start, or did not end.
    problem: str | None = None
    # The rows that made it fail. --notify fires when this or the exit code changes.
    attention: list[str] = []
    # The verdict changed, and the command of --notify has not taken the news yet.
    unreported: bool = False


class Pin(Struct):
    """A change of the baseline by `kbench baseline`. The run that holds it has copies of the rows."""

    action: Literal["set", "accept"]
    # The run that the rows are from.
    source: str
    note: str = ""


class Ranking(Struct, frozen=True):
    """How a GPU MODE leaderboard makes one score of its benchmarks."""

    by: RankingRule
    cases: list[Case]


class Score(Struct, frozen=True):
    op: str
    impl: str
    ranking_by: RankingRule
    time_us: float | None
    # Why it has none.
    problem: str | None = None
    method: Method | None = None
    mode: str = FORWARD


class ProblemSetScore(Struct, frozen=True):
    """One folder of solutions on a folder of KernelBench problems."""

    impl: str
    problems: int
    solutions: int
    correct: int
    # Those among the correct whose problem's check is weak.
    weakly_checked: int
    correct_share: float
    # By p, the share of the problems that is solved more than p times as fast as by Model.
    fast_p: dict[str, float]
    # Those that count for fast_1 by BARELY_PCT or less, as a copy of Model often does.
    barely_faster: int = 0
    # Those among the correct that KernelBench's own check would reject.
    rejected_by_kernelbench: int = 0
    # Those among the correct that have a correctness warning of their own, and fast_p with these counted as failed.
    with_warning: int = 0
    fast_p_without_warnings: dict[str, float] = {}
    method: Method | None = None
    mode: str = FORWARD


class Calls(Struct, frozen=True):
    """How often a model makes the call that a case stands for."""

    case: Case
    calls: int


class Total(Struct, frozen=True):
    """An impl's time over the calls of the cases that it was run on."""

    op: str
    impl: str
    method: Method
    mode: str
    calls: int
    # None if it fails or skips a case.
    time_us: float | None
    # The baseline's time over the same calls, less this one.
    saved_us: float | None
    # The same by the kernels' own durations, which is what a profiler adds up.
    kernel_time_us: float | None
    kernel_saved_us: float | None


class Run(Struct, kw_only=True):
    schema: int
    id: str
    complete: bool
    kind: str = "run"
    tag: str | None = None
    started: str | None = None
    finished: str | None = None
    command: list[str] = []
    settings: Settings = field(default_factory=Settings)
    environment: Environment
    limits: Roofline | None = None
    baselines: dict[str, str] = {}
    # Ops for which every impl found was asked for, with their cases. An impl that is absent from these has gone.
    whole_ops: dict[str, list[Case]] = {}
    # A live comparison's A and B, as they were given.
    sides: tuple[str, str] | None = None
    duels: list[ImplPair] = []
    night: Nightly | None = None
    pin: Pin | None = None
    # Of a sharded run: its devices, or what it asks of Slurm.
    devices: list[str] = []
    slurm: SlurmOptions | None = None
    shards: list[Shard] = []
    rankings: dict[str, Ranking] = {}
    scores: list[Score] = []
    # The problems of the KernelBench folders that were named, whether they have a solution or not.
    problem_set: list[str] = []
    tallies: list[ProblemSetScore] = []
    calls: dict[str, list[Calls]] = {}
    totals: list[Total] = []
    jobs: list[Job] = []
    results: list[Result]

    def __repr__(self) -> str:
        return _brief(self, "id", "kind", "tag", "complete", "results")


def _brief(record: Struct, *names: str) -> str:
    """A notebook prints what a call returns, and the samples alone would fill pages."""
    shown = (f"{name}={value!r}" for name in names if (value := getattr(record, name)) not in (None, []))
    return f"{type(record).__name__}({', '.join(shown)}, ...)"


RowKey = tuple[str, str, frozenset[tuple[str, int | float | str]], Method | None, str]


def row_key(result: Result) -> RowKey:
    """What makes two results the same quantity, on one model of GPU."""
    return result.op, result.impl, frozenset(result.case.items()), result.method, result.mode


def environment_of(run: Run, result: Result) -> Environment:
    known = result.shard is not None and 0 <= result.shard < len(run.shards)
    return (run.shards[result.shard or 0].environment if known else None) or run.environment
