"""`kbench run --watch`."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import msgspec

from kbench.cli import output
from kbench.cli.plot import write_plot
from kbench.cli.progress import watching
from kbench.engine.context import Order
from kbench.engine.plan import Task
from kbench.errors import UserError
from kbench.records.schema import method_text
from kbench.records.versions import JobKey, Version, job_key, new_version
from kbench.report.watch import best_text, version_text
from kbench.text import counted
from kbench.workflows.watch.files import Watched
from kbench.workflows.watch.rounds import Round, Rounds, open_rounds

_POLL_S = 0.03

# Each impl's versions, oldest first.
History = dict[JobKey, list[Version]]


def watch_saves(order: Order, watched: Watched, plot: Path | None) -> NoReturn:
    history: History = {}
    try:
        with open_rounds(order, watched, output.say) as rounds:
            # At the start a selection that cannot be planned is bad usage. Later it is an edit to wait out.
            tasks = rounds.tasks()
            method = f" ({method_text(tasks[0].job.method)})" if tasks else ""
            files = counted(sum(map(bool, watched.view.files.values())), "file")
            output.say(f"Watching {files} on {rounds.site.environment.device}{method}. Ctrl-C ends it.")
            while True:
                began = time.monotonic()
                if tasks := _plan(rounds, watched):
                    _answer(rounds, tasks, history, began)
                    _draw(tasks, history, plot)
                while not watched.saved():
                    rounds.give_way()
                    time.sleep(_POLL_S)
    finally:
        lines = [line for versions in history.values() if len(versions) > 1 for line in best_text(versions)]
        if lines:
            output.emit("\n".join(["", *lines]))


def _plan(rounds: Rounds, watched: Watched) -> list[Task]:
    problem = watched.refresh().problem
    try:
        if problem is None and (tasks := rounds.tasks()):
            return tasks
    except UserError as error:
        problem = str(error)
    _wait_after(problem or "there are no impls yet. See `kbench list`.")
    return []


def _answer(rounds: Rounds, tasks: Sequence[Task], history: History, began: float) -> None:
    due = rounds.due(tasks)
    if not due:
        output.say("Nothing to measure: the last answers still hold.")
        return
    with rounds.turn(likely_next=due[0]):
        # Off a terminal, a line for each result would say everything twice.
        with watching(quiet=not sys.stderr.isatty()) as watcher:
            outcome = rounds.measure(due, watcher)
        if outcome.run.jobs:
            _show(outcome, history)
            path = rounds.site.out / f"{outcome.run.id}.json"
            output.say(f"{time.strftime('%H:%M:%S')} Saved {path} after {time.monotonic() - began:.1f} s")
        if outcome.abandoned:
            output.say("Another save: starting again.")
        if outcome.problem:
            _wait_after(outcome.problem)


def _show(outcome: Round, history: History) -> None:
    run = outcome.run
    number = 1 + max((versions[-1].number for versions in history.values()), default=0)
    for job in run.jobs:
        key = job_key(job)
        history.setdefault(key, []).append(new_version(number, run, job, outcome.copies[key], outcome.logs.get(key)))
    texts = []
    for job in run.jobs:
        *earlier, version = history[job_key(job)]
        baselines = history.get((job.op, run.baselines[job.op]))
        baseline = baselines[-1] if baselines else None
        texts.append(version_text(version, earlier, baseline, output.width(), colour=output.colour()))
    output.emit("\n".join(["", *texts]))


def _draw(tasks: Sequence[Task], history: History, plot: Path | None) -> None:
    """The latest version of every impl, whichever round measured it."""
    latest = [history[job_key(task.job)][-1].run for task in tasks if job_key(task.job) in history]
    if plot and latest:
        results = [result for run in latest for result in run.results]
        baselines = {task.op.name: task.op.baseline for task in tasks}
        try:
            write_plot(msgspec.structs.replace(latest[0], results=results, baselines=baselines), plot, quiet=True)
        except UserError as error:
            output.say(f"kbench: {error}")


def _wait_after(problem: str) -> None:
    output.say(f"kbench: {problem}")
    output.say("Waiting for the next save.")
