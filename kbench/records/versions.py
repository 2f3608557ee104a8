"""The versions of each impl that a watch has measured, and how a new one compares with them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kbench.records.comparison import Row
from kbench.records.labels import case_text
from kbench.records.results import failed, has_warning
from kbench.records.schema import Case, Job, Result, Run


@dataclass(frozen=True)
class Version:
    """One impl in one round. `run` holds its job and its results alone."""

    number: int
    run: Run
    copy: Path
    log: Path | None
    # The figure that a run's table shows, by the text of each case that has one.
    times_us: dict[str, float]

    @property
    def job(self) -> Job:
        return self.run.jobs[0]

    @property
    def can_be_best(self) -> bool:
        """A case that is too large says nothing against the others."""
        return not any(
            (failed(each) and (each.role == "test" or each.status not in ("oom", "timeout")))
            or (self.run.settings.strict and has_warning(each))
            for each in self.run.results
        )

    def time_us(self, case: Case) -> float | None:
        return self.times_us.get(case_text(case))


@dataclass(frozen=True)
class Change:
    against: Version
    row: Row


@dataclass(frozen=True)
class RowChanges:
    """One result against the last version that passed its case, and against the best."""

    result: Result
    last: Change | None
    best: Change | None


@dataclass(frozen=True)
class VersionReport:
    version: Version
    # The same impl's versions, oldest first.
    earlier: list[Version]
    # The latest version of the op's baseline.
    baseline: Version | None
    rows: list[RowChanges]


def same_definition(versions: Sequence[Version], job: Job) -> list[Version]:
    """Times under another definition of the op are another quantity."""
    return [version for version in versions if version.job.op_hash == job.op_hash]


def best_on(versions: Sequence[Version], case: Case) -> Version | None:
    rivals = (version for version in versions if version.time_us(case) and version.can_be_best)
    return min(rivals, key=lambda version: version.time_us(case) or 0, default=None)
