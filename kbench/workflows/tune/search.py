"""Find an impl's best configuration for one case: check them all, race those that are right, confirm the leaders."""

import math
import statistics
from collections.abc import Sequence

from kbench.engine.execute import ActiveRun
from kbench.engine.job_runner import JobRunner
from kbench.engine.stress import StressChecks
from kbench.records.failure import Failure, Rejected
from kbench.records.labels import case_text
from kbench.records.results import is_right
from kbench.records.schema import Case, Result
from kbench.text import counted
from kbench.timing.methods import impl_label, ranked_time, times_single_calls
from kbench.timing.sampler import Samples
from kbench.timing.summary import joined_samples
from kbench.worker.protocol import Checked, Time
from kbench.workflows.tune.build import check_all, workers_with_room

# Successive halving: each round keeps this share, and gives it twice the samples.
_KEPT = 1 / 3
_FIRST_SAMPLES = 3
# Each of these is the mean of many calls already.
_FIRST_BATCHES = 1
# As multiples of the leader's time: beyond the first no more samples would help, and within the second one process
# cannot tell.
_HOPELESS = 1.3
_CLOSE = 1.015
_FEWEST_FINALISTS, _MOST_FINALISTS = 3, 6


class Search:
    def __init__(self, active: ActiveRun, runner: JobRunner, case: Case, count: int) -> None:
        self._active, self._runner, self._case, self._count = active, runner, case, count
        self._name = f"{runner.task.op.name} {impl_label(runner.task.job)} {case_text(case)}".rstrip()
        # By their numbers in CONFIGS, those that have not been dropped. They join the run when the search ends.
        self._rows: dict[int, Result] = {}
        self._turns: dict[int, list[Samples]] = {}
        self._checked = 0

    def winner(self) -> int | None:
        """Its number. Every configuration gets a row, and so do those that were reached before an interruption."""
        try:
            workers = workers_with_room(self._runner, self._case, self._count)
            together = f", {workers} at a time" * (workers > 1)
            self._say(f"building and checking {counted(self._count, 'configuration')}{together}")
            check_all(self._runner, self._case, self._count, workers, self._built)
            return self._confirmed(self._race())
        finally:
            self._active.run.results += [self._with_samples(number) for number in sorted(self._rows)]

    def _built(self, number: int, outcome: Checked | Failure) -> None:
        if isinstance(outcome, Checked):
            row = self._row(number, status="pass", findings=outcome.findings, accuracy=outcome.accuracy)
            row.first_call_s, self._rows[number] = outcome.first_call_s, row
        elif outcome.status == "skipped":
            raise Rejected("skipped", outcome.message)
        else:
            self._drop(number, outcome)
        self._checked += 1
        self._active.progress.step(f"{self._name}: built", self._checked, self._count)

    def _race(self) -> list[int]:
        """All that are left, the most promising first."""
        racing: list[int] = sorted(self._rows)
        out: list[int] = []
        count = _FIRST_SAMPLES if times_single_calls(self._runner.task.job.method) else _FIRST_BATCHES
        while len(racing) > _FEWEST_FINALISTS:
            self._say(f"racing {len(racing)}, with {counted(count, 'sample')} each")
            for done, number in enumerate(racing, 1):
                self._sample(number, count)
                self._active.progress.step(f"{self._name}: timed", done, len(racing))
            ranked = sorted((number for number in racing if number in self._rows), key=self._time_us)
            if len(ranked) <= _MOST_FINALISTS:
                return [*ranked, *out]
            kept = min(max(_MOST_FINALISTS, math.ceil(_KEPT * len(ranked))), len(self._within(ranked, _HOPELESS)))
            racing, out, count = ranked[:kept], [*ranked[kept:], *out], 2 * count
        return [*racing, *out]

    def _sample(self, number: int, count: int, *, again: bool = False) -> None:
        pool = self._runner.pool
        pool.pinned = number
        try:
            turn = pool.worker(0).ask(Time(self._case, count, warm_up=False), Samples)
        except Rejected as rejection:
            pool.end_workers()
            # Another configuration may have left the damage in this process.
            if again or rejection.failure.status in ("timeout", "skipped"):
                self._drop(number, rejection.failure)
            else:
                self._sample(number, count, again=True)
            return
        self._turns.setdefault(number, []).append(turn)

    def _confirmed(self, ranked: Sequence[int]) -> int | None:
        """The finalists are measured anew as in any run, since the race's leader is also the one with most luck."""
        runner, finalists = self._runner, list[int]()
        runner.pool.end_workers()
        wanted = min(max(len(self._within(ranked, _CLOSE)), _FEWEST_FINALISTS), _MOST_FINALISTS, len(ranked))
        if wanted:
            self._say(f"confirming {wanted} in new processes")
        for number in ranked:
            if len(finalists) == wanted:
                break
            runner.pool.pinned = number
            row = StressChecks(runner, []).after(runner.result(self._case, "benchmark", timed=True))
            self._rows[number] = row
            self._turns.pop(number, None)
            finalists += [number] * is_right(row)
            self._active.progress.step(f"{self._name}: confirmed", len(finalists), wanted)
        best = min(finalists, key=lambda number: ranked_time(self._rows[number]) or 0, default=None)
        if best is not None:
            self._rows[best].tuned = True
        return best

    def _within(self, ranked: Sequence[int], times: float) -> list[int]:
        timed = [number for number in ranked if number in self._turns]
        return [number for number in timed if self._time_us(number) <= times * self._time_us(timed[0])]

    def _time_us(self, number: int) -> float:
        return statistics.median(sample for turn in self._turns[number] for sample in turn.process.samples_us)

    def _with_samples(self, number: int) -> Result:
        if turns := self._turns.get(number):
            self._runner.add_turns(self._rows[number], [joined_samples(turns)])
        return self._rows[number]

    def _drop(self, number: int, failure: Failure) -> None:
        self._rows.pop(number, None)
        self._runner.pool.pinned = number
        self._active.add(self._runner.failure_row(failure, [self._case], "benchmark"))

    def _row(self, number: int, **fields: object) -> Result:
        self._runner.pool.pinned = number
        return self._runner.row(self._case, "benchmark", **fields)

    def _say(self, text: str) -> None:
        self._active.progress.notice(f"{self._name}: {text}")
