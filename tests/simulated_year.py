"""A year of made-up nightly runs with the noise of an H100, for the real margins to judge."""

from dataclasses import dataclass, field, replace

import msgspec
import numpy as np
from simulation import H100, heavy_tailed, launches, processes, result, table_times

from kbench.records.profile import Launch
from kbench.workflows.nightly.margin import REMEASURE_PROCESSES, assess, point
from kbench.workflows.nightly.verdicts import RECENT_RUNS

CASES_PER_IMPL = 4


@dataclass
class Row:
    time_us: float
    launches: int
    source: str = "first"
    past: list = field(default_factory=list)


def measure(rng, row, time_us, environment, *, source=None, also=()):
    """One row on one night, measured again for as long as the margin asks for it."""
    groups = processes(rng, time_us, 3, 15, launches=row.launches)
    kernels = [Launch(kind="kernel", name="k", time_us=1, count=row.launches)]
    while True:
        timed = result(groups, impl_hash=source or row.source, kernels=kernels, remeasured=len(groups) - 3)
        now, recent = point(timed, environment), [*row.past[-RECENT_RUNS:], *also]
        found = recent and assess(now, row.past[0], recent, 0.02, CASES_PER_IMPL)
        if not (found and found.needs_remeasuring):
            return replace(now, verdict=found.verdict if found else "new")
        groups += processes(rng, time_us, REMEASURE_PROCESSES, 15, launches=row.launches)


def year(seed, nights=365, rows=200, *, other_gpus=False, probes=2):
    """Each night one impl is edited, to no effect. Each row moves from night to night, by 0.2% on one GPU and by 0.7%
    between GPUs, and measuring again on that night does not undo it. Beside the real night, some rows are tried 5%
    slower, with and without an edit, and once more as the night after.
    """
    rng = np.random.default_rng(seed)
    table = [Row(time_us, launches(index, time_us)) for index, time_us in enumerate(table_times(rng, rows))]
    red, remeasured, found = 0, 0, {"edited": [], "unedited": [], "still red": []}

    def moved(row):
        return row.time_us * (1 + (0.007 if other_gpus else 0.002) * heavy_tailed(rng))

    for night in range(nights):
        gpu = msgspec.structs.replace(H100, uuid=str(night) if other_gpus else H100.uuid)
        first = CASES_PER_IMPL * rng.integers(rows // CASES_PER_IMPL)
        for row in table[first : first + CASES_PER_IMPL]:
            row.source = str(night)
        for row in (table[index] for index in rng.integers(rows, size=probes if night else 0)):
            planted = measure(rng, row, 1.05 * moved(row), gpu, source="planted")
            found["edited"].append(planted.verdict == "slower")
            found["unedited"].append(measure(rng, row, 1.05 * moved(row), gpu).verdict == "slower")
            if planted.verdict == "slower":
                after = measure(rng, row, 1.05 * moved(row), gpu, source="planted", also=[planted])
                found["still red"].append(after.verdict == "slower")
        for row in table:
            row.past.append(measure(rng, row, moved(row), gpu))
        red += any(row.past[-1].verdict == "slower" for row in table)
        remeasured += sum(row.past[-1].remeasured > 0 for row in table)
    rates = {kind: round(float(np.mean(hits)), 3) for kind, hits in found.items()}
    return {"false red nights": red, **rates, "rows measured again": round(remeasured / nights, 1)}
