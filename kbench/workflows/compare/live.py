"""Live A/B: both sides are checked, and then take turns in fresh pairs of processes until each case is decided."""

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kbench.engine.context import Observer, Order, finish, new_run, open_log, open_site
from kbench.engine.job_runner import Measurer, add_turns
from kbench.engine.jobs import fails_tests, run_job
from kbench.engine.plan import plan
from kbench.records import store
from kbench.records.results import failed
from kbench.records.schema import Case, Duel, Process, Result, Run, case_text
from kbench.stats.intervals import PAIRS_PER_LOOK, trimmed_mean
from kbench.stats.samples import merge_telemetry, worst_accuracy
from kbench.system.memory import available_bytes
from kbench.text import counted
from kbench.worker.protocol import Rehearse, Rejected, Time, Timed
from kbench.workflows.compare.sides import Contest
from kbench.workflows.compare.verdicts import Terms, compare_live

# An op's usual cases get an answer while the user waits. On a slow host the first look alone takes over 1 s a case,
# so a longer table needs more than that for each, or its undecided rows would get no second look.
BUDGET_S = 10.0
CASES_IN_BUDGET = 6
BUDGET_PER_FURTHER_CASE_S = 2.5
MAX_PAIRS = 64

_SAMPLES_PER_TURN = 4
# One round is A B B A, so that a steady change in the machine's speed falls on both sides alike.
_MAX_ROUNDS = 8
_PAIR_S = 0.4
# Processes differ more than samples do, so new pairs are the better buy once the samples' own error is under this
# share of the threshold.
_PRECISION = 0.5
# What a worker's own copies of the inputs and the reference take, in units of the op's declared bytes.
_HARNESS_FOOTPRINT = 10


@dataclass
class _Side:
    measurer: Measurer
    results: dict[str, Result] = field(default_factory=dict)

    def passes(self, case: Case) -> bool:
        return self.results[case_text(case)].status == "pass"


@dataclass(frozen=True)
class _Ring:
    """One duel in progress."""

    run: Run
    path: Path
    duel: Duel
    sides: list[_Side]
    terms: Terms
    observer: Observer


def start_live(
    order: Order, sides: tuple[str, str], contests: Sequence[Contest], terms: Terms, observer: Observer
) -> None:
    store.check_writable(order.out)
    with open_site(order, (each.selection.op for each in contests), observer) as site:
        tasks = [plan([each.selection], order.method, on_gpu=site.environment.uuid is not None) for each in contests]
        run = new_run(order, site.environment, [task for pair in tasks for task in pair])
        run.sides, run.duels = sides, [each.duel for each in contests]
        path, rows = order.out / f"{run.id}.json", sum(len(pair[0].job.cases) for pair in tasks)
        store.save(run, path)
        observer.began(run, path, sum(len(job.cases) for job in run.jobs))
        budget_s = order.settings.budget_s
        for contest, pair in zip(contests, tasks, strict=True):
            both = [_Side(Measurer(site, task, open_log(order.out, run, task.job))) for task in pair]
            own = len(pair[0].job.cases)
            try:
                ring = _Ring(run, path, contest.duel, both, terms, observer)
                usual_s = BUDGET_S + BUDGET_PER_FURTHER_CASE_S * max(0, own - CASES_IN_BUDGET)
                _fight(ring, budget_s * own / rows if budget_s else usual_s)
            finally:
                for side in both:
                    side.measurer.log.close()
        finish(run)
        store.save(run, path)


def _fight(ring: _Ring, budget_s: float) -> None:
    for side in ring.sides:
        _check(ring, side)
    cases = [case for case in ring.sides[0].measurer.task.job.cases if any(side.passes(case) for side in ring.sides)]
    deadline = time.monotonic() + budget_s
    for first in range(1, MAX_PAIRS + 1, PAIRS_PER_LOOK):
        if not cases:
            break
        pairs, name = range(first, first + PAIRS_PER_LOOK), f"{ring.duel.op} {ring.duel.name}"
        ring.observer.notice(f"{name}: pairs of processes {first} to {pairs[-1]} on {counted(len(cases), 'case')}")
        began = time.monotonic()
        seconds = _look(ring, pairs, cases)
        overhead = time.monotonic() - began - sum(seconds.values())
        cases = _undecided(ring)
        if time.monotonic() + overhead + sum(seconds.get(case_text(case), 0) for case in cases) > deadline:
            break


def _check(ring: _Ring, side: _Side) -> None:
    job, failed_test = side.measurer.task.job, None
    for result in run_job(side.measurer, "test", [], lambda case: ring.observer.working(job, case)):
        if result.role == "test":
            if failed_test or not failed(result) or side.measurer.crew.import_failure:
                continue
            failed_test = result
        else:
            side.results[case_text(result.case)] = result
            result.findings += [fails_tests(failed_test)] if failed_test and result.status == "pass" else []
        if result.status != "pass":
            ring.run.results.append(result)
        ring.observer.finished(result)
    side.measurer.crew.dismiss()
    store.save(ring.run, ring.path)


def _undecided(ring: _Ring) -> list[Case]:
    rows = compare_live(ring.run, ring.terms).rows
    own = (row for row in rows if (row.op, row.impl) == (ring.duel.op, ring.duel.name))
    undecided = {case_text(row.case) for row in own if row.verdict == "inconclusive"}
    return [case for case in ring.sides[0].measurer.task.job.cases if case_text(case) in undecided]


def _look(ring: _Ring, pairs: Sequence[int], cases: Sequence[Case]) -> dict[str, float]:
    """Measure the cases in these new pairs of processes, and give the seconds that each case took."""
    seconds = dict.fromkeys(map(case_text, cases), 0.0)
    together = _fit_together(ring, cases, len(pairs))
    for group in [pairs] if together else [[pair] for pair in pairs]:
        if together:
            _start_together(ring, group, cases)
        for case in cases:
            ring.observer.working(ring.sides[-1].measurer.task.job, case)
            began = time.monotonic()
            for pair in group:
                _measure_pair(ring, pair, case)
            seconds[case_text(case)] += time.monotonic() - began
        for side in ring.sides:
            side.measurer.crew.dismiss()
    store.save(ring.run, ring.path)
    return seconds


def _fit_together(ring: _Ring, cases: Sequence[Case], pairs: int) -> bool:
    results = [side.results[case_text(case)] for side in ring.sides for case in cases]
    largest = max((each.peak_memory_bytes or 0) + _HARNESS_FOOTPRINT * (each.work_bytes or 0) for each in results)
    room = ring.run.environment.memory_bytes or available_bytes() or math.inf
    return not any(side.measurer.crew.alone for side in ring.sides) and 2 * pairs * largest < room / 2


def _start_together(ring: _Ring, pairs: Sequence[int], cases: Sequence[Case]) -> None:
    firsts = [(side, next(filter(side.passes, cases), None)) for side in ring.sides]
    for pair in pairs:
        for side, case in firsts[:: 1 if pair % 2 else -1]:
            if case is not None:
                side.measurer.crew.recruit(pair, Rehearse(case, with_impl=True))
    for side, case in firsts:
        try:
            side.measurer.crew.settle()
        except Rejected as rejection:
            assert case is not None
            _fail(ring, side, case, rejection)


def _measure_pair(ring: _Ring, pair: int, case: Case) -> None:
    order = [side for side in ring.sides[:: 1 if pair % 2 else -1] if side.passes(case)]
    turns: list[list[Timed]] = [[] for _ in order]
    began, alone = time.monotonic(), any(side.measurer.crew.alone for side in ring.sides)
    # Where the card has room for one process only, each side has a single, longer turn.
    count = _SAMPLES_PER_TURN * (4 if alone else 1)
    for _ in range(1 if alone else _MAX_ROUNDS):
        for index in [*range(len(order)), *(() if alone else reversed(range(len(order))))]:
            crew = order[index].measurer.crew
            try:
                turns[index].append(crew.worker(pair).ask(Time(case, count), Timed))
            except Rejected as rejection:
                _fail(ring, order[index], case, rejection)
                _measure_pair(ring, pair + MAX_PAIRS, case)
                return
            if alone:
                crew.dismiss()
        if time.monotonic() - began > _PAIR_S or _error(turns) < _PRECISION * ring.terms.threshold:
            break
    own_processes = max(1, sum(len(side.measurer.crew.workers) for side in ring.sides))
    for side, taken in zip(order, turns, strict=True):
        result = side.results[case_text(case)]
        if not result.processes:
            ring.run.results.append(result)
        add_turns(result, [_joined(taken)], own_processes)
        if not alone:
            side.measurer.crew.release(pair)


def _fail(ring: _Ring, side: _Side, case: Case, rejection: Rejected) -> None:
    crew = side.measurer.crew
    if rejection.failed.status == "oom" and not crew.alone:
        # It fitted when it was checked, so the other workers are to blame.
        for each in ring.sides:
            each.measurer.crew.dismiss()
            each.measurer.crew.alone = True
        return
    crew.dismiss()
    before = side.results[case_text(case)]
    side.results[case_text(case)] = side.measurer.failure(rejection.failed, [case], "benchmark", timed=True)
    ring.run.results[:] = [*(each for each in ring.run.results if each is not before), side.results[case_text(case)]]


def _error(turns: Sequence[Sequence[Timed]]) -> float:
    figures = (trimmed_mean([sample for turn in taken for sample in turn.process.samples_us]) for taken in turns)
    return math.hypot(*(error / mean for mean, error in figures))


def _joined(turns: Sequence[Timed]) -> Timed:
    parts = [turn.process for turn in turns]
    host_us = round(statistics.median(part.host_us or 0 for part in parts), 1)
    samples = [sample for part in parts for sample in part.samples_us]
    process = Process(samples, host_us, sum(part.discarded for part in parts), parts[-1].tuning)
    findings = [finding for turn in turns for finding in turn.findings]
    return Timed(
        process,
        worst_accuracy([turn.accuracy for turn in turns]),
        findings,
        merge_telemetry(turn.telemetry for turn in turns),
    )
