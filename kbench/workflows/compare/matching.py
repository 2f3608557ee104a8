"""Line up the results of two runs, and tell a result that has gone from one that was never asked for."""

import itertools
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from kbench.records.results import failed, group_by
from kbench.records.schema import Case, Job, Method, Result, Run

_Key = tuple[str, str, str, frozenset[tuple[str, int | float | str]]]
_Named = TypeVar("_Named", Result, Job)


@dataclass(frozen=True)
class Match:
    a: Result | None
    b: Result | None
    # B set out to measure this row, and has no result for it.
    asked: bool

    @property
    def ran(self) -> bool:
        """On either side."""
        return any(result and result.status != "skipped" for result in (self.a, self.b))


def match(a: Run, b: Run) -> list[Match]:
    old, new = (group_by(run.results, lambda each: _key(each.op, each.impl, each.role, each.case)) for run in (a, b))
    _add_passed_tests(old, a, new)
    _add_passed_tests(new, b, old)
    pairs = [(key, *pair) for key in {**new, **old} for pair in _paired(old.get(key, []), new.get(key, []))]
    asked = _asked(a, b) if any(after is None for *_, after in pairs) else {}

    def was_asked(key: _Key, before: Result) -> bool:
        return key in asked and (key not in new or (before.method, before.mode) in asked[key])

    return [Match(x, y, asked=bool(x and y is None and was_asked(key, x))) for key, x, y in pairs]


def _paired(old: list[Result], new: list[Result]) -> list[tuple[Result | None, Result | None]]:
    """An impl can have several results on one case, by different methods or modes. Like goes with like.

    Where none are alike, they are paired all the same, so that the row can say what differs.
    """
    a, b = ({(each.method, each.mode): each for each in results} for results in (old, new))
    alike = [(a.pop(how), b.pop(how)) for how in list(b) if how in a]
    if not alike:
        return list(itertools.zip_longest(a.values(), b.values()))
    return [*alike, *((each, None) for each in a.values()), *((None, each) for each in b.values())]


def sides_of(run: Run) -> tuple[Run, Run]:
    """A live comparison as two runs in which the two impls of each A/B pair have the same name."""

    def one(names: dict[tuple[str, str | None], str]) -> Run:
        results = [_renamed(each, names[each.op, each.impl]) for each in run.results if (each.op, each.impl) in names]
        jobs = [_renamed(each, names[each.op, each.impl]) for each in run.jobs if (each.op, each.impl) in names]
        return msgspec.structs.replace(run, results=results, jobs=jobs)

    a, b = (
        one({(pair.op, pair.a): pair.name for pair in run.duels}),
        one({(pair.op, pair.b): pair.name for pair in run.duels}),
    )
    gone = {(pair.op, pair.name) for pair in run.duels if pair.b is None}
    b.jobs += [job for job in a.jobs if (job.op, job.impl) in gone]
    return a, b


def _renamed(record: _Named, name: str) -> _Named:
    return msgspec.structs.replace(record, impl=name)


def _key(op: str, impl: str, role: str, case: Case) -> _Key:
    return op, impl, role, frozenset(case.items())


def _asked(a: Run, b: Run) -> dict[_Key, set[tuple[Method | None, str]]]:
    """With the methods and modes of each. Those of an impl that has gone are not known."""
    # A file given with --impl is no part of "every impl found".
    found = ((job, case) for job in a.jobs if job.found_by_name for case in b.whole_ops.get(job.op, []))
    asked: dict[_Key, set[tuple[Method | None, str]]] = {
        _key(job.op, job.impl, "benchmark", case): set() for job, case in found
    }
    for job in b.jobs:
        for case in job.cases:
            asked.setdefault(_key(job.op, job.impl, "benchmark", case), set()).add((job.method, job.mode))
    return asked


def _add_passed_tests(rows: dict[_Key, list[Result]], run: Run, others: dict[_Key, list[Result]]) -> None:
    """A timed run keeps no row for a test case that passed, and the other run's failure needs one to stand against."""
    failures = [(key, each) for key, group in others.items() for each in group if each.role == "test" and failed(each)]
    results = group_by(run.results, lambda each: (each.op, each.impl, each.mode))
    jobs = group_by(run.jobs, lambda job: (job.op, job.impl, job.mode))
    for key, other in failures:
        name = (other.op, other.impl, other.mode)
        own, tested = results.get(name, []), any(other.case in job.tests for job in jobs.get(name, []))
        passing = next((each for each in own if each.status == "pass"), None)
        if (
            tested
            and passing
            and not any(each.role == "test" and (failed(each) or each.case == other.case) for each in own)
        ):
            row = Result(op=other.op, impl=other.impl, case=other.case, role="test", status="pass")
            row.method, row.mode = other.method, other.mode
            row.impl_hash, row.torch_flags = passing.impl_hash, passing.torch_flags
            rows.setdefault(key, []).append(row)
