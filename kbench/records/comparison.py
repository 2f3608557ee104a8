"""What `kbench compare` finds. This is also its JSON, so add fields and change none."""

from typing import Literal

from msgspec import Struct

from kbench.records.schema import FORWARD, Case, Method, Status

Verdict = Literal["same", "faster", "slower", "inconclusive", "broken", "fixed", "missing", "new", "incomparable"]
# The changes that a baseline can take in.
ACCEPTABLE = ("slower", "faster", "incomparable", "missing")


class Row(Struct, kw_only=True, gc=False):
    op: str
    impl: str
    case: Case
    verdict: Verdict
    change_pct: float | None = None
    low_pct: float | None = None
    high_pct: float | None = None
    # The threshold, or the floor where that is the larger.
    margin_pct: float | None = None
    a_us: float | None = None
    b_us: float | None = None
    a_status: Status | None = None
    b_status: Status | None = None
    a_processes: int | None = None
    b_processes: int | None = None
    a_peak_memory_bytes: int | None = None
    b_peak_memory_bytes: int | None = None
    role: str = "benchmark"
    # Whether this row makes the command exit 1.
    fails: bool = False
    notes: list[str] = []
    # The command that repeats a failure, and the one that would decide an inconclusive row.
    reproduce: str | None = None
    settle: str | None = None
    # In a nightly run: its margin is wider, because it moves from run to run.
    noisy: bool = False
    # B's, if B has the row.
    method: Method | None = None
    mode: str = FORWARD


class Comparison(Struct, kw_only=True):
    a: str
    b: str
    live: bool
    device: str | None
    threshold_pct: float
    differences: list[str]
    basis: str
    counts: dict[str, int]
    skipped_in_both: int
    geomean_change_pct: float | None
    rows: list[Row]
