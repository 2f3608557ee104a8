"""Made-up nightly runs in a real results folder, judged and saved by the real code."""

from datetime import datetime, timedelta, timezone

import msgspec
import numpy as np
import simulation

from kbench.records import store
from kbench.records.schema import Nightly, Process
from kbench.workflows.nightly.margin import REMEASURE_PROCESSES
from kbench.workflows.nightly.verdicts import conclude, judge_nightly, load_past

FIRST = datetime(2025, 1, 1, 2, tzinfo=timezone.utc)


def made_up(day, results, *, suite="nightly", **environment):
    started = FIRST + timedelta(days=day)
    environment = msgspec.structs.replace(simulation.H100, **{"git_commit": f"{day:08d}" * 5, **environment})
    fields = {"kind": "nightly", "night": Nightly(suite=suite, everything=True), "environment": environment}
    run = simulation.run(results, f"{started:%Y%m%d-%H%M%S}-{environment.device}", started.isoformat(), **fields)
    for job in run.jobs:
        run.whole_ops.setdefault(job.op, []).extend(job.cases)
    return run


def nightly_run(folder, day, times, *, again=None, thresholds=None, complete=True, row=None, **others):
    """`times` has each impl's time, or its status. `again` has those that new processes find, where they differ."""
    rng = np.random.default_rng(day)

    def one(name, time_us):
        op, _, impl = name.rpartition("/")
        fields = {"op": op or "vectorsum", "impl": impl, "work_bytes": 4, **(row or {})}
        if isinstance(time_us, str):
            return simulation.result([], status=time_us, message="why", **fields)
        return simulation.result(simulation.processes(rng, time_us, 3, 15, noise=0.5), **fields)

    run = made_up(day, [one(*each) for each in times.items()], **others)
    run.complete, run.night.thresholds = complete, thresholds or {}
    (out := folder / "results").mkdir(parents=True, exist_ok=True)
    entries = store.entries(out)
    past = load_past(run, entries, print)
    while again_now := judge_nightly(run, past).to_remeasure:
        for result in again_now:
            time_us = {**times, **(again or {})}[result.impl]
            result.processes += map(Process, simulation.processes(rng, time_us, REMEASURE_PROCESSES, 15, noise=0.5))
            result.samples_us = [sample for process in result.processes for sample in process.samples_us]
            result.time_us, result.remeasured = (
                float(np.median(result.samples_us)),
                result.remeasured + REMEASURE_PROCESSES,
            )
    comparison = conclude(run, entries, print)
    store.save(run, out / f"{run.id}.json")
    return run, comparison


def exits(folder, times, start=0, **options):
    """The exit codes of nightly runs of one row."""
    return [
        nightly_run(folder, day, {"k": time}, **options)[0].night.exit_code for day, time in enumerate(times, start)
    ]
