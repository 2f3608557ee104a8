"""Keep each impl's versions, and compare a new one with the last and the best."""

from collections.abc import Sequence

import msgspec

from kbench.engine.plan import Task
from kbench.records.comparison import Row
from kbench.records.labels import case_text
from kbench.records.results import JobKey, group_by, job_key
from kbench.records.schema import Result, Run
from kbench.records.versions import Change, RowChanges, Version, VersionReport, best_on, same_definition
from kbench.timing.methods import ranked_time
from kbench.workflows.compare.verdicts import Criteria, compare_stored
from kbench.workflows.watch.rounds import Round

# Each impl's versions, oldest first.
Versions = dict[JobKey, list[Version]]


def add_versions(versions: Versions, finished: Round) -> list[VersionReport]:
    run, results = finished.run, group_by(finished.run.results, job_key)
    number = 1 + max((own[-1].number for own in versions.values()), default=0)
    for job in run.jobs:
        key = job_key(job)
        own = msgspec.structs.replace(run, jobs=[job], results=results.get(key, []))
        times_us = {case_text(result.case): time_us for result in own.results if (time_us := ranked_time(result))}
        versions.setdefault(key, []).append(
            Version(number, own, finished.copies[key], finished.logs.get(key), times_us)
        )
    reports = []
    for job in run.jobs:
        *earlier, version = versions[job_key(job)]
        baselines = versions.get((job.op, run.baselines[job.op], job.method, job.mode))
        reports.append(
            VersionReport(version, earlier, baselines[-1] if baselines else None, _changes(version, earlier))
        )
    return reports


def latest_of_all(versions: Versions, tasks: Sequence[Task]) -> Run | None:
    """The latest version of every impl as one run, whichever round measured it."""
    latest = [versions[job_key(task.job)][-1].run for task in tasks if job_key(task.job) in versions]
    results = [result for run in latest for result in run.results]
    baselines = {task.op.name: task.op.baseline for task in tasks}
    return msgspec.structs.replace(latest[0], results=results, baselines=baselines) if latest else None


def _changes(version: Version, earlier: Sequence[Version]) -> list[RowChanges]:
    earlier = same_definition(earlier, version.job)
    rows: dict[int, dict[str, Row]] = {}

    def change(other: Version | None, result: Result) -> Change | None:
        if other is None or not result.time_us:
            return None
        if other.number not in rows:
            # The whole table at once, since its rows share one allowance for false alarms.
            compared = compare_stored(other.run, version.run, Criteria()).rows
            rows[other.number] = {case_text(row.case): row for row in compared if row.role == "benchmark"}
        return Change(other, rows[other.number][case_text(result.case)])

    found = []
    for result in version.run.results:
        passing = [other for other in earlier if other.time_us(result.case)]
        # A version that is wrong on another case is compared with only while there is no better one.
        last = next(reversed([other for other in passing if other.can_be_best] or passing), None)
        found.append(RowChanges(result, change(last, result), change(best_on(passing, result.case), result)))
    return found
