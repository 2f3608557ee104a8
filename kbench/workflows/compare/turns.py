"""One round of a live comparison: the two sides take turns on each case, in several pairs of processes."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from kbench.engine.execute import ActiveRun
from kbench.engine.job_runner import JobRunner
from kbench.engine.pool import fall_back_to_one_worker
from kbench.records.failure import Failure, Rejected
from kbench.records.labels import case_text
from kbench.records.schema import Case, Result
from kbench.stats.samples import trimmed_mean
from kbench.system.memory import available_bytes
from kbench.timing import warm_up
from kbench.timing.methods import samples_per_turn
from kbench.timing.sampler import Samples
from kbench.timing.summary import joined_samples
from kbench.worker.protocol import WarmUp

MAX_PAIRS = 64

# The turns go A B B A, so that a steady change in the machine's speed falls on both sides alike.
_MAX_REPEATS = 8
_PAIR_S = 0.4
# Processes differ more than samples do, so new pairs tell more once the samples' standard error is under this share of
# the threshold.
_PRECISION = 0.5
# What a worker's own copies of the inputs and the reference take, in units of the op's declared bytes.
_HARNESS_FOOTPRINT = 10


@dataclass
class Side:
    runner: JobRunner
    results: dict[str, Result] = field(default_factory=dict)

    def passes(self, case: Case) -> bool:
        return self.results[case_text(case)].status == "pass"


class Turns:
    """The two processes of a pair have the same number, and so the same inputs."""

    def __init__(self, active: ActiveRun, sides: Sequence[Side], threshold: float) -> None:
        self.active, self.sides, self._threshold = active, sides, threshold
        self._pools = [side.runner.pool for side in sides]
        self._samples_per_turn = samples_per_turn(sides[0].runner.task.job.method)

    def time_round(self, numbers: Sequence[int], cases: Sequence[Case]) -> dict[str, float]:
        """Gives the seconds that each case took."""
        if len(cases) > 1 and any(pool.one_case_each for pool in self._pools):
            return {case_text(case): self.time_round(numbers, [case])[case_text(case)] for case in cases}
        seconds = dict.fromkeys(map(case_text, cases), 0.0)
        together = self._fit_together(cases, len(numbers))
        for group in [numbers] if together else [[number] for number in numbers]:
            if together:
                self._start_together(group, cases)
            for case in cases:
                self.active.progress.working(self.sides[-1].runner.task.job, case)
                began = time.monotonic()
                for number in group:
                    self._time_pair(number, case)
                seconds[case_text(case)] += time.monotonic() - began
            for pool in self._pools:
                pool.end_workers()
        return seconds

    def _one_at_a_time(self) -> bool:
        return any(pool.one_at_a_time for pool in self._pools)

    def _in_order(self, number: int) -> Sequence[Side]:
        """Each side goes first in half of the pairs."""
        return self.sides[:: 1 if number % 2 else -1]

    def _fit_together(self, cases: Sequence[Case], pairs: int) -> bool:
        results = [side.results[case_text(case)] for side in self.sides for case in cases]
        largest = max((each.peak_memory_bytes or 0) + _HARNESS_FOOTPRINT * (each.work_bytes or 0) for each in results)
        room = self.active.run.environment.memory_bytes or available_bytes() or math.inf
        return not self._one_at_a_time() and 2 * pairs * largest < room / 2

    def _start_together(self, numbers: Sequence[int], cases: Sequence[Case]) -> None:
        for number in numbers:
            for side in self._in_order(number):
                if (case := next(filter(side.passes, cases), None)) is not None:
                    side.runner.pool.start_in_background([number], WarmUp(case, with_impl=True))
        for side in self.sides:
            try:
                side.runner.pool.wait()
            except Rejected as rejection:
                self._fail(side, next(filter(side.passes, cases)), rejection.failure)

    def _time_pair(self, number: int, case: Case) -> None:
        sides = [side for side in self._in_order(number) if side.passes(case)]
        turns: list[list[Samples]] = [[] for _ in sides]
        began, alone = time.monotonic(), self._one_at_a_time()
        # Where the device has room for one process only, each side has a single, longer turn.
        count = self._samples_per_turn * (4 if alone else 1)
        for _ in range(1 if alone else _MAX_REPEATS):
            for index in [*range(len(sides)), *(() if alone else reversed(range(len(sides))))]:
                asked = time.monotonic()
                try:
                    turns[index].append(sides[index].runner.sample(case, number, count))
                except Rejected as rejection:
                    self._fail(sides[index], case, rejection.failure)
                    self._time_pair(number + MAX_PAIRS, case)
                    return
                if len(turns[index]) == 1:
                    # A first turn starts with the warm-up, which must not use up the time for samples.
                    began += min(time.monotonic() - asked, warm_up.BUDGET_S)
                if alone:
                    sides[index].runner.pool.end_workers()
            if time.monotonic() - began > _PAIR_S or _standard_error(turns) < _PRECISION * self._threshold:
                break
        workers = sum(len(pool.workers) for pool in self._pools)
        for side, taken in zip(sides, turns, strict=True):
            result, pool = side.results[case_text(case)], side.runner.pool
            if not result.processes:
                self.active.run.results.append(result)
            side.runner.add_turns(result, [joined_samples(taken)], other_workers=workers - len(pool.workers))
            if not alone:
                pool.release_memory(number)

    def _fail(self, side: Side, case: Case, failure: Failure) -> None:
        if fall_back_to_one_worker(failure, self._pools):
            return
        run, before = self.active.run, side.results[case_text(case)]
        side.results[case_text(case)] = side.runner.failed_row(failure, [case], "benchmark")
        run.results[:] = [*(each for each in run.results if each is not before), side.results[case_text(case)]]


def _standard_error(turns: Sequence[Sequence[Samples]]) -> float:
    """Of the ratio of the two sides' times."""
    figures = (trimmed_mean([sample for turn in taken for sample in turn.process.samples_us]) for taken in turns)
    return math.hypot(*(standard_error / mean for mean, standard_error in figures))
