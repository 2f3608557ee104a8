"""Made-up runs with the noise of an H100, for the real comparison code to judge."""

import statistics

import msgspec
import numpy as np

from kbench.records.schema import Environment, ImplPair, Job, Method, Process, Result, Run
from kbench.stats.intervals import PAIRS_PER_ROUND
from kbench.workflows.compare.verdicts import Criteria, compare_live, compare_stored

H100 = Environment(device="H100", device_type="cuda", uuid="GPU-1", driver="580", torch="2.11", triton="3.6")
TIMER_STEP_US = 0.032
ROUNDS = 5


def result(groups, size=1, impl="k", **fields):
    samples = [sample for group in groups for sample in group]
    defaults = {"op": "vectorsum", "status": "pass", "method": Method(), "op_hash": "op", "impl_hash": "source"}
    timing = {"samples_us": samples, "processes": [Process(list(group)) for group in groups]}
    timing["time_us"] = float(statistics.median(samples)) if samples else None
    return Result(impl=impl, case={"size": size}, **{**defaults, **timing, **fields})


def run(results, name="run", started="2026-01-01T00:00:00+00:00", **fields):
    jobs = {}
    for each in results:
        file = f"impls/{each.op}/{each.impl}.py"
        job = jobs.setdefault(file, Job(each.op, each.impl, file, False, each.op_hash, each.impl_hash, each.method))
        (job.tests if each.role == "test" else job.cases).append(each.case)
    defaults = {"environment": H100, "complete": True, "jobs": list(jobs.values())}
    return Run(schema=1, id=name, started=started, results=list(results), **{**defaults, **fields})


def heavy_tailed(rng, shape=None):
    """Student's t with four degrees of freedom, scaled to a deviation of 1."""
    return rng.standard_t(4, shape) / np.sqrt(2)


def processes(rng, time_us, count, samples, noise=1.0, launches=1):
    """Processes differ by 0.085 us for each launch and by 0.2%, and their medians move in steps of 0.12 us."""
    offsets = noise * heavy_tailed(rng, (count, 1)) * np.hypot(0.085 * launches, 0.002 * time_us)
    steps = 0.12 * (rng.random((count, 1)) < 0.25)
    scatter = noise * heavy_tailed(rng, (count, samples)) * np.hypot(0.12, 0.003 * time_us)
    stalls = rng.exponential(0.1 * time_us, (count, samples)) * (rng.random((count, samples)) < 0.02)
    modes = 1.0 * (rng.random((count, samples)) < 0.5) * (launches == 2)
    times = np.maximum(time_us + offsets + steps + scatter + stalls + modes, 1)
    return (np.round(times / TIMER_STEP_US) * TIMER_STEP_US).tolist()


def launches(row, time_us):
    """Of five rows, one has the two modes of a call of two launches, and one a launch for every 4 us, up to 18."""
    return {3: int(np.clip(time_us / 4, 1, 18)), 4: 2}.get(row % 5, 1)


def table_times(rng, rows=30):
    return np.exp(rng.uniform(np.log(4), np.log(2000), rows))


def stored_table(rng, times, factor=1.0, noise=1.0, other_gpu=False):
    """Each row also moves from run to run: by 0.2% on one GPU, and by 0.7% between GPUs."""

    def one(scale, name):
        moved = times * scale * (1 + (0.007 if other_gpu else 0.002) * heavy_tailed(rng, len(times)))
        rows = [
            result(processes(rng, time, 3, 15, noise, launches(size, time)), size) for size, time in enumerate(moved)
        ]
        return run(rows, name, environment=msgspec.structs.replace(H100, uuid=name if other_gpu else "GPU-1"))

    return compare_stored(one(1.0, "a"), one(factor, "b"), Criteria())


def live_table(rng, times, factor=1.0, noise=1.0):
    """Take more pairs for the undecided rows, as a live comparison does."""
    groups = {(side, size): [] for side in "ab" for size in range(len(times))}
    undecided = range(len(times))
    for _ in range(ROUNDS):
        for size in undecided:
            for side, scale in (("a", 1.0), ("b", factor)):
                groups[side, size] += processes(
                    rng, times[size] * scale, PAIRS_PER_ROUND, 8, noise, launches(size, times[size])
                )
        results = [result(taken, size, side) for (side, size), taken in groups.items()]
        comparison = compare_live(run(results, duels=[ImplPair("vectorsum", "k", "a", "b")]), Criteria())
        undecided = [row.case["size"] for row in comparison.rows if row.verdict == "inconclusive"]
        if not undecided:
            break
    return comparison


def false_alarm_rate(table, tables, seed=0, **options):
    rng = np.random.default_rng(seed)
    counts = (table(rng, table_times(rng), **options).counts for _ in range(tables))
    return sum("slower" in each or "faster" in each for each in counts) / tables


def verdict_rate(table, verdict, time_us, tables, rows=1, seed=0, **options):
    rng = np.random.default_rng(seed)
    found = sum(table(rng, np.full(rows, time_us), **options).counts.get(verdict, 0) for _ in range(tables))
    return found / tables / rows
