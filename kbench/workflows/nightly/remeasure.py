"""Measure a night's suspects again, in new processes, until each is cleared or confirmed."""

from collections.abc import Callable, Sequence

from kbench.engine.job_runner import Measurer, add_turns
from kbench.records.baseline import load_baseline
from kbench.records.schema import Result, Run
from kbench.records.store import Entries
from kbench.text import counted
from kbench.worker.protocol import Rehearse, Rejected, Time, Timed
from kbench.workflows.nightly.margin import ROUND
from kbench.workflows.nightly.stored import recent_nights
from kbench.workflows.nightly.verdicts import RECENT_NIGHTS, Past, judge, recall


def load_past(run: Run, entries: Entries, notice: Callable[[str], None]) -> Past:
    return recall(load_baseline(entries, run.environment.device), recent_nights(entries, run, RECENT_NIGHTS, notice))


def suspects(run: Run, past: Past) -> list[Result]:
    return judge(run, past).suspects


def confirm(run: Run, past: Past, measurers: Sequence[Measurer], notice: Callable[[str], None]) -> None:
    while doubted := suspects(run, past):
        notice(f"Measuring {counted(len(doubted), 'row')} again, in new processes.")
        for measurer in measurers:
            job = measurer.task.job
            own = [result for result in doubted if (result.op, result.impl) == (job.op, job.impl)]
            try:
                for result in own:
                    run.results[run.results.index(result)] = _again(measurer, result)
            finally:
                measurer.crew.dismiss()


def _again(measurer: Measurer, result: Result) -> Result:
    crew, count = measurer.crew, len(result.processes[0].samples_us)
    # Their numbers are new, and so are their inputs.
    numbers = range(len(result.processes), len(result.processes) + ROUND)
    try:
        if crew.workers.keys() - set(numbers):
            crew.dismiss()
        for number in [] if crew.alone else numbers:
            crew.recruit(number, Rehearse(result.case))
        crew.settle()
        turns = []
        for number in numbers:
            turns.append(crew.worker(number).ask(Time(result.case, count), Timed))
            crew.release(number)
    except Rejected as rejection:
        crew.dismiss()
        if rejection.failed.status == "oom" and not crew.alone:
            crew.alone = True
            return _again(measurer, result)
        return measurer.failure(rejection.failed, [result.case], result.role, timed=True)
    add_turns(result, turns, len(crew.workers))
    result.remeasured += ROUND
    return result
