"""The versions of each impl that a watch has measured, and how a new one stands against them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kbench.engine.scores import ranked_time
from kbench.records.comparison import Row
from kbench.records.results import doubted, failed
from kbench.records.schema import Case, Job, Result, Run, case_text
from kbench.workflows.compare.verdicts import Terms, compare_stored

JobKey = tuple[str, str]


def job_key(record: Job | Result) -> JobKey:
    return record.op, record.impl


@dataclass(frozen=True)
class Version:
    """One impl in one round. `run` holds its job and its results alone."""

    number: int
    run: Run
    copy: Path
    log: Path | None
    # Its results that have a time, by case.
    timed: dict[str, Result]

    @property
    def job(self) -> Job:
        return self.run.jobs[0]

    @property
    def sound(self) -> bool:
        """Whether it can be the best. A case that is too large says nothing against the others."""
        return not any(
            (failed(each) and (each.role == "test" or each.status not in ("oom", "timeout")))
            or (self.run.settings.strict and doubted(each))
            for each in self.run.results
        )

    def time_us(self, case: Case) -> float | None:
        """The figure that a run's table shows."""
        result = self.timed.get(case_text(case))
        return ranked_time(result) if result else None


@dataclass(frozen=True)
class Change:
    against: Version
    row: Row


@dataclass(frozen=True)
class Standing:
    result: Result
    last: Change | None
    best: Change | None


def new_version(number: int, run: Run, job: Job, copy: Path, log: Path | None) -> Version:
    results = [result for result in run.results if job_key(result) == job_key(job)]
    timed = {case_text(result.case): result for result in results if result.time_us}
    return Version(number, msgspec.structs.replace(run, jobs=[job], results=results), copy, log, timed)


def comparable(versions: Sequence[Version], job: Job) -> list[Version]:
    """Times under another definition of the op are another quantity."""
    return [version for version in versions if version.job.op_hash == job.op_hash]


def best_on(versions: Sequence[Version], case: Case) -> Version | None:
    rivals = (version for version in versions if version.time_us(case) and version.sound)
    return min(rivals, key=lambda version: version.time_us(case) or 0, default=None)


def standings(version: Version, earlier: Sequence[Version]) -> list[Standing]:
    """For each of its results. `earlier` is the same impl's versions, oldest first."""
    earlier = comparable(earlier, version.job)
    rows: dict[int, dict[str, Row]] = {}

    def change(other: Version | None, result: Result) -> Change | None:
        if other is None or not result.time_us:
            return None
        if other.number not in rows:
            # The whole table at once, since its rows share one allowance for false alarms.
            compared = compare_stored(other.run, version.run, Terms()).rows
            rows[other.number] = {case_text(row.case): row for row in compared if row.role == "benchmark"}
        return Change(other, rows[other.number][case_text(result.case)])

    found = []
    for result in version.run.results:
        passing = [other for other in earlier if other.time_us(result.case)]
        # A version that is wrong on another case is a yardstick only while there is no better one.
        last = next(reversed([other for other in passing if other.sound] or passing), None)
        found.append(Standing(result, change(last, result), change(best_on(passing, result.case), result)))
    return found
