"""Which of an impl's cases get stress inputs, and the finding that its rows get if it fails one."""

import math
from collections.abc import Sequence
from functools import partial

from kbench.engine.job_runner import JobRunner
from kbench.problems.op import Op
from kbench.problems.stress_kinds import kinds_at
from kbench.records.failure import Rejected
from kbench.records.labels import case_text
from kbench.records.results import group_by
from kbench.records.schema import Case, Finding, Job, Result
from kbench.text import first_line
from kbench.worker.protocol import Stress, Stressed

_CODE = "fails-stress"
_NO_ROOM = Finding("not-stressed", "there was no room for some of the stress inputs. Test a smaller case too.")
# These show what an awkward size does: the value that pads a last block, and a weight that is read at a wrong index.
_FOR_TESTS = ("signs", "constants")


class StressChecks:
    def __init__(self, runner: JobRunner, earlier: Sequence[Result]) -> None:
        task, self._level = runner.task, runner.settings.stress
        self._runner = runner
        # The reference needs no check, and under a sanitizer each call takes seconds.
        applies = () if task.is_reference or runner.settings.sanitizer else task.op.stress
        self._kinds = [kind for kind in kinds_at(self._level) if kind in applies]
        self._tests = set(map(case_text, _largest_tests(task.op, task.job)))
        self._done: set[tuple[str, ...]] = set()
        self._finding = next((each for row in earlier for each in row.findings if each.code == _CODE), None)

    def after(self, result: Result) -> Result:
        """The result, with the finding of this case or of an earlier one."""
        if result.status != "pass":
            return result
        if not self._finding and (kinds := self._due(result)):
            self._finding = self._first_failure(result, kinds)
        result.findings += filter(None, [self._finding])
        return result

    def _due(self, result: Result) -> list[str]:
        """By default few cases get them, so that they add little to a run."""
        if self._level == "all":
            return self._kinds
        if result.role == "test":
            return [kind for kind in self._kinds if kind in _FOR_TESTS and case_text(result.case) in self._tests]
        words = _words(self._runner.task.op, result.case)
        first = words not in self._done
        self._done.add(words)
        return self._kinds if first else []

    def _first_failure(self, result: Result, kinds: Sequence[str]) -> Finding | None:
        runner, case = self._runner, result.case
        for kind in kinds:
            reply = self._try(case, kind)
            # An impl may keep what it computed from a constant input. A new process has kept nothing.
            if reply.problem and runner.task.job.method.constant:
                reply = self._try(case, kind)
            if reply.out_of_memory:
                result.findings.append(_NO_ROOM)
                return None
            if problem := reply.problem:
                where = f" at {case_text(case)}" if case else ""
                command = runner.reproduce_command([case], timed=False)
                return Finding(
                    _CODE, f"is right on the op's inputs, but wrong{where} {problem}. To repeat it: {command}"
                )
        if self._level == "all":  # A NaN may stay behind in a workspace, and another layout in a compiler's guards.
            runner.pool.end_workers()
        elif 0 in runner.pool.workers:
            runner.pool.release_memory(0)
        return None

    def _try(self, case: Case, kind: str) -> Stressed:
        pool = self._runner.pool
        try:
            reply = pool.worker(0).ask(Stress(case, kind), Stressed)
        except Rejected as rejection:
            failure = rejection.failure
            problem = f"on a stress input of the kind `{kind}`: {failure.status}: {first_line(failure.message)}"
            blamed = failure.status in ("crash", "timeout", "invalid")
            reply = Stressed(problem.rstrip(".") if blamed else None, True, failure.status == "oom")
        if reply.problem or reply.raised:
            pool.end_workers()
        return reply


def _words(op: Op, case: Case) -> tuple[str, ...]:
    """The parameters that choose a kernel's code, such as its dtype, and not only its size."""
    lists = {name for name, param in op.params.items() if param.takes_list}
    return tuple(value for name, value in case.items() if isinstance(value, str) and name not in lists)


def _largest_tests(op: Op, job: Job) -> list[Case]:
    """Test cases have the awkward sizes. The smallest of them have too few elements to show anything."""

    def size(case: Case) -> float:
        return math.prod(value or 1 for value in case.values() if isinstance(value, int))

    return [max(cases, key=size) for cases in group_by(job.tests, partial(_words, op)).values()]
