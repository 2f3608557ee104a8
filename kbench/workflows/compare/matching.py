"""Line up the results of two runs, and tell a result that has gone from one that was never asked for."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from kbench.records.results import failed
from kbench.records.schema import Case, Job, Result, Run

Key = tuple[str, str, str, frozenset[tuple[str, int | float | str]]]
Named = TypeVar("Named", Result, Job)


@dataclass(frozen=True)
class Match:
    a: Result | None
    b: Result | None
    # B set out to measure this row.
    asked: bool

    @property
    def ran(self) -> bool:
        """On either side."""
        return any(result and result.status != "skipped" for result in (self.a, self.b))


def match(a: Run, b: Run) -> list[Match]:
    old, new = ({_key(each.op, each.impl, each.role, each.case): each for each in run.results} for run in (a, b))
    _add_passed_tests(old, a, new)
    _add_passed_tests(new, b, old)
    asked = _asked(a, b) if old.keys() - new.keys() else set()
    return [Match(old.get(key), new.get(key), key in asked) for key in {**new, **old}]


def sides_of(run: Run) -> tuple[Run, Run]:
    """A live comparison as two runs in which each duel's impls have the same name."""

    def one(names: dict[tuple[str, str | None], str]) -> Run:
        results = [_renamed(each, names[each.op, each.impl]) for each in run.results if (each.op, each.impl) in names]
        jobs = [_renamed(each, names[each.op, each.impl]) for each in run.jobs if (each.op, each.impl) in names]
        return msgspec.structs.replace(run, results=results, jobs=jobs)

    a, b = (
        one({(duel.op, duel.a): duel.name for duel in run.duels}),
        one({(duel.op, duel.b): duel.name for duel in run.duels}),
    )
    gone = {(duel.op, duel.name) for duel in run.duels if duel.b is None}
    b.jobs += [job for job in a.jobs if (job.op, job.impl) in gone]
    return a, b


def narrowed(run: Run, ops: Iterable[str], impls: Iterable[str]) -> Run:
    ops, impls = set(ops), set(impls)
    results = [each for each in run.results if (not ops or each.op in ops) and (not impls or each.impl in impls)]
    return msgspec.structs.replace(run, results=results)


def _renamed(record: Named, name: str) -> Named:
    return msgspec.structs.replace(record, impl=name)


def _key(op: str, impl: str, role: str, case: Case) -> Key:
    return op, impl, role, frozenset(case.items())


def _asked(a: Run, b: Run) -> set[Key]:
    asked = {_key(job.op, job.impl, "benchmark", case) for job in b.jobs for case in job.cases}
    # A file given with --impl is no part of "every impl found".
    found = [job for job in a.jobs if job.found_by_name]
    return asked | {_key(job.op, job.impl, "benchmark", case) for job in found for case in b.whole_ops.get(job.op, [])}


def _add_passed_tests(rows: dict[Key, Result], run: Run, others: dict[Key, Result]) -> None:
    """A timed run keeps no row for a test case that passed, and the other run's failure needs one to stand against."""
    for key, other in others.items():
        if other.role != "test" or not failed(other) or key in rows:
            continue
        own = [each for each in run.results if (each.op, each.impl) == (other.op, other.impl)]
        tested = any((job.op, job.impl) == (other.op, other.impl) and other.case in job.tests for job in run.jobs)
        passing = next((each for each in own if each.status == "pass"), None)
        if tested and passing and not any(each.role == "test" and failed(each) for each in own):
            rows[key] = Result(
                op=other.op,
                impl=other.impl,
                case=other.case,
                role="test",
                status="pass",
                impl_hash=passing.impl_hash,
                torch_flags=passing.torch_flags,
            )
