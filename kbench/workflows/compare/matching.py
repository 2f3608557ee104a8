"""Line up the results of two runs, and tell a result that has gone from one that was never asked for."""

import itertools
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from kbench.records.results import failed, group_by
from kbench.records.schema import Case, Job, Result, Run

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
    asked = _asked(a, b) - new.keys() if old.keys() - new.keys() else set()
    pairs = ((key, pair) for key in {**new, **old} for pair in _paired(old.get(key, []), new.get(key, [])))
    return [Match(*pair, asked=key in asked) for key, pair in pairs]


def _paired(old: list[Result], new: list[Result]) -> list[tuple[Result | None, Result | None]]:
    """An impl can have several results on one case, by different methods or modes. Like goes with like first."""
    a, b = ({(each.method, each.mode): each for each in results} for results in (old, new))
    alike = [(a.pop(how), b.pop(how)) for how in list(b) if how in a]
    return [*alike, *itertools.zip_longest(a.values(), b.values())]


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


def _asked(a: Run, b: Run) -> set[_Key]:
    asked = {_key(job.op, job.impl, "benchmark", case) for job in b.jobs for case in job.cases}
    # A file given with --impl is no part of "every impl found".
    found = [job for job in a.jobs if job.found_by_name]
    return asked | {_key(job.op, job.impl, "benchmark", case) for job in found for case in b.whole_ops.get(job.op, [])}


def _add_passed_tests(rows: dict[_Key, list[Result]], run: Run, others: dict[_Key, list[Result]]) -> None:
    """A timed run keeps no row for a test case that passed, and the other run's failure needs one to stand against."""
    for key, (other, *_) in others.items():
        if other.role != "test" or not failed(other) or key in rows:
            continue
        own = [each for each in run.results if (each.op, each.impl) == (other.op, other.impl)]
        tested = any((job.op, job.impl) == (other.op, other.impl) and other.case in job.tests for job in run.jobs)
        passing = next((each for each in own if each.status == "pass"), None)
        if tested and passing and not any(each.role == "test" and failed(each) for each in own):
            rows[key] = [
                Result(
                    op=other.op,
                    impl=other.impl,
                    case=other.case,
                    role="test",
                    status="pass",
                    impl_hash=passing.impl_hash,
                    torch_flags=passing.torch_flags,
                )
            ]
