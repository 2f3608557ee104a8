"""What `kbench bisect` finds. This is also its JSON, so add fields and change none."""

from msgspec import Struct

from kbench.records.schema import Case


class Commit(Struct, frozen=True):
    hash: str
    subject: str


class Probe(Struct, frozen=True):
    """One live comparison of two commits."""

    a: str
    b: str
    verdict: str
    change_pct: float | None
    run: str


class Bisection(Struct, kw_only=True):
    op: str
    impl: str
    case: Case
    good: str
    bad: str
    # None if no single commit was found, and then `problem` says why.
    commit: str | None = None
    problem: str | None = None
    candidates: list[Commit] = []
    # Over the candidates, and what else differs there.
    change_pct: float | None = None
    notes: list[str] = []
    probes: list[Probe] = []
