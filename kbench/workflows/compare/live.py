"""Live A/B: both sides are checked, and then take turns in new pairs of processes until each case is decided."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations
from pathlib import Path

from kbench.engine.config import RunConfig
from kbench.engine.execute import ActiveRun, Steps
from kbench.engine.jobs import fails_tests, job_results
from kbench.engine.progress import Progress
from kbench.engine.variants import check_variants
from kbench.records import store
from kbench.records.comparison import Comparison
from kbench.records.labels import case_text, out_flag
from kbench.records.results import SHARED_CODE, failed, job_key
from kbench.records.schema import ImplPair, Run
from kbench.stats.intervals import PAIRS_PER_ROUND
from kbench.text import counted, encodable
from kbench.timing.methods import times_single_calls, with_variant
from kbench.workflows.compare.follow_up import add_live_follow_ups
from kbench.workflows.compare.shared_code import add_findings, shared_files
from kbench.workflows.compare.sides import select_pairs
from kbench.workflows.compare.turns import MAX_PAIRS, Side, Turns
from kbench.workflows.compare.verdicts import Criteria, compare_live
from kbench.workflows.run import run_selections

# An op's usual cases get an answer while the user waits. On a slow host the first round alone takes over 1 s a case,
# so a longer table needs more than that for each, or its undecided rows would get no second round.
_BUDGET_S = 10.0
_CASES_IN_BUDGET = 6
_BUDGET_PER_FURTHER_CASE_S = 2.5
# Every call of a batch is checked, so a first round on six cases would take the whole budget.
_BUDGET_TIMES_FOR_BATCHES = 2


def run_live(config: RunConfig, sides: tuple[str, str], criteria: Criteria, progress: Progress) -> Run:
    pairs, selections = select_pairs(sides, config.query, progress.warn)
    check_variants(config, selections)

    def begin(run: Run) -> None:
        run.sides, run.duels = (encodable(sides[0]), encodable(sides[1])), pairs

    steps = Steps(begin, partial(_measure, criteria))
    return run_selections(replace(config, kind="compare", with_roofline=False), selections, progress, steps)


def live_comparison(run: Run, criteria: Criteria, out: Path) -> Comparison:
    comparison = compare_live(run, criteria)
    add_live_follow_ups(comparison, run, out_flag(out))
    return comparison


def _measure(criteria: Criteria, active: ActiveRun) -> None:
    run, runners = active.run, {job_key(runner.task.job): runner for runner in active.runners}
    variants = dict.fromkeys((op, method, mode) for op, _, method, mode in runners)
    pairs = [(pair, method, mode) for pair in run.duels for op, method, mode in variants if op == pair.op]
    both = [
        [Side(runners[pair.op, name, method, mode]) for name in (pair.a, pair.b) if name is not None]
        for pair, method, mode in pairs
    ]
    counts = [len(sides[0].runner.task.job.cases) for sides in both]
    for (pair, method, _), sides, count in zip(pairs, both, counts, strict=True):
        for side in sides:
            _check(active, side)
        budget_s = _BUDGET_S + _BUDGET_PER_FURTHER_CASE_S * max(0, count - _CASES_IN_BUDGET)
        budget_s *= 1 if times_single_calls(method) else _BUDGET_TIMES_FOR_BATCHES
        if run.settings.budget_s:
            budget_s = run.settings.budget_s * count / sum(counts)
        with _verified(active, sides):
            _time_until_decided(Turns(active, sides, criteria.threshold), pair, criteria, budget_s)


@contextlib.contextmanager
def _verified(active: ActiveRun, sides: Sequence[Side]) -> Iterator[None]:
    """A row that fails while it is timed gets a new result, so the findings are added afterwards too."""
    found = [(side, shared_files(side.runner, other.runner)) for side, other in permutations(sides, 2)]
    for side, findings in found:
        add_findings(side.results.values(), findings, side.runner)
        for finding in (finding for finding in findings if finding.code != SHARED_CODE):
            active.progress.warn(f"{side.runner.task.impl.name} {finding.message}")
    yield
    for side, findings in found:
        own = (each for each in active.run.results if job_key(each) == job_key(side.runner.task.job))
        add_findings(own, findings, side.runner)


def _check(active: ActiveRun, side: Side) -> None:
    """A passing result joins the run once it has a time."""
    failed_test = None
    for result in job_results(side.runner, active.progress, timed=False):
        if result.role == "test":
            if failed_test or not failed(result) or side.runner.pool.import_failure:
                continue
            failed_test = result
        else:
            side.results[case_text(result.case)] = result
            result.findings += [fails_tests(failed_test)] if failed_test and result.status == "pass" else []
        if result.status == "pass":
            active.progress.finished(result)
        else:
            active.add(result)
    side.runner.pool.end_workers()


def _time_until_decided(turns: Turns, pair: ImplPair, criteria: Criteria, budget_s: float) -> None:
    active, deadline = turns.active, time.monotonic() + budget_s
    job = turns.sides[0].runner.task.job
    key, name = (pair.op, pair.name, job.method, job.mode), with_variant(f"{pair.op} {pair.name}", job.method, job.mode)
    cases = [case for case in job.cases if any(side.passes(case) for side in turns.sides)]
    for first in range(1, MAX_PAIRS + 1, PAIRS_PER_ROUND):
        if not cases:
            break
        numbers = range(first, first + PAIRS_PER_ROUND)
        active.progress.notice(f"{name}: pairs of processes {first} to {numbers[-1]} on {counted(len(cases), 'case')}")
        began = time.monotonic()
        seconds = turns.time_round(numbers, cases)
        store.save(active.run, active.path)
        overhead = time.monotonic() - began - sum(seconds.values())
        rows = (row for row in compare_live(active.run, criteria).rows if job_key(row) == key)
        undecided = {case_text(row.case) for row in rows if row.verdict == "inconclusive"}
        cases = [case for case in job.cases if case_text(case) in undecided]
        if time.monotonic() + overhead + sum(seconds.get(case_text(case), 0) for case in cases) > deadline:
            break
