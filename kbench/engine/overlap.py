"""`--jobs`: build and check several impls at once, in a thread each, and time them one at a time."""

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from kbench.engine.context import RunContext
from kbench.engine.gpu_access import Cancellation, OverlappingAccess, RunAlone, can_overlap
from kbench.engine.plan import Task
from kbench.engine.readers_writer import ReadersWriterLock
from kbench.records.labels import case_text
from kbench.records.schema import Result

# A worker's context and its libraries' workspaces, and some room for its case.
_WORKER_BYTES = 3 << 29
# After memory has run out, one more job is let in for every so many that have gone well.
_RECOVERY_JOBS = 8

# Gives a job's results in a context, but for those that the run has already.
Measure = Callable[[RunContext, Task, Sequence[Result]], Iterable[Result]]


@dataclass(eq=False)
class _Job:
    task: Task
    results: list[Result]


@dataclass
class _Shared:
    lock: ReadersWriterLock = field(default_factory=ReadersWriterLock)
    running: dict[_Job, OverlappingAccess] = field(default_factory=dict)
    cancelled: Cancellation = field(default_factory=Cancellation)
    # A job's next result, then None when it has ended, or what ended it.
    news: queue.SimpleQueue[tuple[_Job, Result | BaseException | None]] = field(default_factory=queue.SimpleQueue)


def overlapped(
    context: RunContext, jobs: Iterable[tuple[Task, Sequence[Result]]], measure: Measure, add: Callable[[Result], None]
) -> None:
    """`jobs` has each task with its earlier results. `add` is called in this thread."""
    shared, threads = _Shared(), dict[_Job, threading.Thread]()
    waiting, alone = (_Job(task, list(earlier)) for task, earlier in jobs), deque[_Job]()
    room = most = _most_jobs(context)

    def record(job: _Job, result: Result) -> None:
        # A job that starts again draws its fuzzed cases again.
        if (case_text(result.case), result.role) not in {(case_text(each.case), each.role) for each in job.results}:
            job.results.append(result)
            add(result)

    try:
        while True:
            if not alone and len(threads) < int(room) and (job := next(waiting, None)):
                if room < 2 or not can_overlap(job.task.impl):
                    alone.append(job)
                else:
                    threads[job] = threading.Thread(target=_work, args=(context, shared, job, measure))
                    threads[job].start()
            elif threads:
                job, news = shared.news.get()
                if isinstance(news, Result):
                    record(job, news)
                    continue
                threads.pop(job).join()
                if isinstance(news, RunAlone):
                    room = room if alone else max(1, room / 2)
                    alone.append(job)
                elif news:
                    raise news
                else:
                    room = min(most, room + 1 / _RECOVERY_JOBS)
            elif alone:
                job = alone.popleft()
                for result in measure(context, job.task, list(job.results)):
                    record(job, result)
                room = min(most, room + (room < 2) / _RECOVERY_JOBS)
            else:
                return
    finally:
        shared.cancelled.set()
        for thread in threads.values():
            thread.join()


def _most_jobs(context: RunContext) -> float:
    jobs, memory = context.config.settings.jobs, context.environment.memory_bytes
    return max(1, min(jobs, memory / _WORKER_BYTES / context.config.settings.processes)) if memory else jobs


def _work(context: RunContext, shared: _Shared, job: _Job, measure: Measure) -> None:
    # With more jobs than cores, a build takes longer through no fault of its own.
    slowdown, ending = max(1.0, context.config.settings.jobs / len(os.sched_getaffinity(0))), None
    access = shared.running[job] = OverlappingAccess(
        lambda log, timeout_s: context.launcher(log, timeout_s * slowdown),
        lambda exclusive: (shared.lock.write if exclusive else shared.lock.read)(job, shared.cancelled.interrupt),
        shared.cancelled.interrupt,
        lambda: sum(len(each.workers()) for other, each in shared.running.copy().items() if other is not job),
    )
    try:
        shared.lock.start_reading(job, shared.cancelled.interrupt)
        for result in measure(context.overlapping(access), job.task, list(job.results)):
            shared.news.put((job, result))
    except BaseException as error:
        ending = error
    del shared.running[job]
    shared.lock.release(job)
    shared.news.put((job, ending))
