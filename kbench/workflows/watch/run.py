"""`kbench run --watch`: wait for a save, measure what it changed, and report that."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NoReturn

from kbench.engine.config import RunConfig
from kbench.engine.context import open_context
from kbench.engine.plan import Task, checked_selections
from kbench.engine.progress import Progress
from kbench.errors import UserError
from kbench.records.schema import Run
from kbench.records.versions import VersionReport
from kbench.text import Notice, counted
from kbench.timing.methods import method_text
from kbench.workflows.watch.files import WatchedFiles
from kbench.workflows.watch.rounds import Round, Rounds
from kbench.workflows.watch.versions import Versions, add_versions, latest_of_all

_POLL_S = 0.03


def watch(
    config: RunConfig,
    progress: Progress,
    versions: Versions,
    show: Callable[[list[VersionReport]], None],
    draw: Callable[[Run], None],
) -> NoReturn:
    """Fills `versions` until it is stopped. `show` gets a round at once, and `draw` when there is time for it."""
    files = WatchedFiles(config.query.targets, partial(checked_selections, config))
    # The ops are left to the rounds, since a broken one must not end the watch.
    has_work = not all(each.op.format.foreign for each in files.view.selections)
    with open_context(replace(config, trace="off", watches=True), None if has_work else [], progress.notice) as context:
        context.unlock()
        rounds = Rounds(context, files, progress)
        # At the start a selection that cannot be planned is bad usage. Later it is an edit to wait out.
        tasks = rounds.tasks()
        methods = dict.fromkeys(method_text(task.job.method, task.job.mode) for task in tasks if task.op is tasks[0].op)
        method = f" ({'; '.join(methods)})" if tasks else ""
        count = counted(sum(map(bool, files.view.files.values())), "file")
        progress.notice(f"Watching {count} on {context.environment.device}{method}. Ctrl-C ends it.")
        while True:
            began = time.monotonic()
            if tasks := _plan(rounds, files, progress.notice):
                _measure(rounds, tasks, lambda finished: show(add_versions(versions, finished)), began)
                if latest := latest_of_all(versions, tasks):
                    draw(latest)
            while not files.saved():
                rounds.give_way()
                time.sleep(_POLL_S)


def _plan(rounds: Rounds, files: WatchedFiles, notice: Notice) -> list[Task]:
    problem = files.refresh().problem
    try:
        if problem is None and (tasks := rounds.tasks()):
            return tasks
    except UserError as error:
        problem = str(error)
    _wait_after(problem or "there are no impls yet. See `kbench list`.", notice)
    return []


def _measure(rounds: Rounds, tasks: Sequence[Task], show: Callable[[Round], None], began: float) -> None:
    notice, due = rounds.progress.notice, rounds.due(tasks)
    if not due:
        notice("Nothing to measure: the last results still hold.")
        return
    with rounds.holding_gpu(likely_next=due[0]):
        with rounds.progress.showing():
            finished = rounds.measure(due)
        if finished.run.jobs:
            show(finished)
            notice(f"{time.strftime('%H:%M:%S')} Saved {finished.path} after {time.monotonic() - began:.1f} s")
        if finished.abandoned:
            notice("Another save: starting again.")
        if finished.problem:
            _wait_after(finished.problem, notice)


def _wait_after(problem: str, notice: Notice) -> None:
    notice(f"kbench: {problem}")
    notice("Waiting for the next save.")
