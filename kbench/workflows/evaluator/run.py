"""Judge one candidate after another, in workers that have started CUDA before each candidate is known."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import msgspec

from kbench.engine.config import RunConfig, seed_or_random
from kbench.engine.context import RunContext, open_context
from kbench.engine.gpu_access import Cancellation, OverlappingAccess, RunAlone, can_overlap
from kbench.engine.idle_workers import can_use_idle_workers
from kbench.engine.job_runner import JobRunner
from kbench.engine.jobs import job_results
from kbench.engine.lock import gpu_lock
from kbench.engine.logs import Log
from kbench.engine.plan import Task, checked_selections, plan_tasks
from kbench.engine.process import Worker
from kbench.engine.progress import Progress
from kbench.errors import UserError
from kbench.problems.impls import load_candidate
from kbench.records.schema import Finding, Result
from kbench.selection.picks import Selection
from kbench.system.paths import shown
from kbench.text import Notice, encodable
from kbench.workflows.evaluator.stock import Stock, idle_workers_on

_NAME = "candidate"

# Takes a candidate's text, and the UUIDs of the GPUs that the caller has open.
Evaluate = Callable[[str, tuple[str, ...]], list[Result]]


@contextlib.contextmanager
def open_evaluator(config: RunConfig, seed: int | None, notice: Notice) -> Iterator[Evaluate]:
    """Without a `seed`, each candidate gets a new one."""
    selections = checked_selections(config)
    if len(selections) != 1:
        raise UserError(f"{config.query.targets[0]} has {len(selections)} ops, and an Evaluator is for one")
    with (
        tempfile.TemporaryDirectory(prefix="kbench-") as folder,
        # Linux ends the fork server with the thread that started it, and the caller's thread may not last.
        ThreadPoolExecutor(1) as starting,
        contextlib.ExitStack() as stack,
    ):
        config = replace(config, out=Path(folder).resolve(), keeps_idle_workers=True)
        context = starting.submit(stack.enter_context, open_context(config, [selections[0].op], notice)).result()
        context.unlock()
        judge = _Judge(context, selections[0], starting, notice)
        stack.callback(judge.stock.empty)
        # A thread of its own puts callers in a queue, and is out of reach of Ctrl-C while it speaks to the fork server.
        judging = stack.enter_context(ThreadPoolExecutor(1))

        def evaluate(source: str, callers_gpus: tuple[str, ...]) -> list[Result]:
            settings, cancelled = msgspec.structs.replace(config.settings, seed=seed_or_random(seed)), Cancellation()
            own = replace(config, settings=settings, callers_gpus=callers_gpus)
            try:
                return judging.submit(judge.results, source, own, cancelled.interrupt).result()
            finally:
                cancelled.set()

        yield evaluate


class _Judge:
    """It has the GPU's lock only while it works, so that a program can keep several evaluators open."""

    def __init__(self, context: RunContext, selection: Selection, starting: Executor, notice: Notice) -> None:
        self._context, self._selection, self._notice = context, selection, notice
        self._folder = context.config.out
        self.stock = Stock(context, self._task(""), starting)

    def results(self, source: str, config: RunConfig, interrupt: Callable[[], None]) -> list[Result]:
        task, context = self._task(source), replace(self._context, config=config)
        if can_overlap(task.impl):
            with contextlib.suppress(RunAlone):
                return self._beside_idle_workers(context, task, interrupt)
        self.stock.empty()
        return self._alone(context, task, interrupt)

    def _task(self, source: str) -> Task:
        """Every candidate has the same path, as the versions of a watched file do, so that builds do not pile up."""
        is_json = source.lstrip("\ufeff \t\r\n").startswith("{") and ".json" in self._selection.op.format.impl_suffixes
        for earlier in self._folder.glob(f"{_NAME}.*"):
            earlier.unlink()
        path = self._folder / f"{_NAME}{'.json' if is_json else '.py'}"
        path.write_text(encodable(source), "utf-8")
        selection = replace(self._selection, impls=[load_candidate(_NAME, path)])
        (task,) = plan_tasks([selection], self._context.config.method, on_gpu=self._context.environment.on_gpu)
        return task

    def _beside_idle_workers(self, context: RunContext, task: Task, interrupt: Callable[[], None]) -> list[Result]:
        uuid, takes_idle = context.environment.uuid, can_use_idle_workers([task.impl.path.read_bytes()])

        def start(log: Log | None, timeout_s: float) -> Worker:
            idle = self.stock.take(first=not access.workers()) if takes_idle else None
            return idle or context.launcher(log, timeout_s)

        def switch(exclusive: bool) -> None:
            lock.close()
            if exclusive:
                self.stock.wait()
            lock.enter_context(gpu_lock(uuid, timing=exclusive, notice=self._notice))

        access = OverlappingAccess(start, switch, interrupt, lambda: idle_workers_on(uuid))
        with contextlib.ExitStack() as lock:
            switch(False)
            try:
                return self._measure(context.overlapping(access), task)
            finally:
                self.stock.renew(access.workers())

    def _alone(self, context: RunContext, task: Task, interrupt: Callable[[], None]) -> list[Result]:
        workers: list[Worker] = []

        def start(log: Log | None, timeout_s: float) -> Worker:
            workers.append(context.launcher(log, timeout_s))
            workers[-1].assign(log, interrupt)
            return workers[-1]

        with gpu_lock(context.environment.uuid, timing=True, notice=self._notice):
            try:
                return self._measure(replace(context, launcher=start), task)
            finally:
                self.stock.renew(workers)

    def _measure(self, context: RunContext, task: Task) -> list[Result]:
        runner = JobRunner(context, task, Log(Path(os.devnull)))
        return list(map(self._without_folder, job_results(runner, Progress(), timed=True)))

    def _without_folder(self, result: Result) -> Result:
        """The caller has the text and not the file, which a model is best shown by its bare name."""

        def plain(text: str) -> str:
            return text.replace(f"{self._folder}/", "").replace(f"{shown(self._folder)}/", "")

        result.message, result.reproduce = (text and plain(text) for text in (result.message, result.reproduce))
        result.findings, result.log = [Finding(each.code, plain(each.message)) for each in result.findings], None
        return result
