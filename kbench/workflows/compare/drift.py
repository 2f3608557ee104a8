"""How much two runs of the same code differ, beyond what their own processes show."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from kbench.records.labels import case_text
from kbench.records.schema import Environment, Method, Result, Run
from kbench.stats.intervals import Evidence, process_times, unpaired
from kbench.stats.noise import UNSTEADY_SHARE, Noise, is_unsteady
from kbench.text import counted
from kbench.timing.methods import method_name, noise_of

_WITHIN_HOURS = timedelta(hours=6)
_MIN_CHANGES = 20
_MAD_TO_DEVIATION = 1.4826
_HOST_SPREADS = 1.5
_GPU_SPREADS = 0.25


@dataclass(frozen=True)
class Drift:
    deviation: float
    source: str
    on_host: bool = False


def run_drift(a: Run, b: Run, history: Sequence[Run], method: Method | None) -> Drift:
    """`history` is other runs, newest first. B is left out: how it differs from A is the question."""
    noise = noise_of(a.environment, method)
    if a.environment.device_type == "cpu":
        assumed = Drift(noise.drift_share, "assumed for a host clock", on_host=True)
    elif _same_gpu_within_hours(a, b):
        assumed = Drift(noise.drift_share, "set from runs on one GPU within hours")
    else:
        assumed = Drift(noise.other_gpu_drift_share, "set from runs on different GPUs")
    runs = [run for run in history if run.id != b.id and run.environment.device == a.environment.device]
    steps = [
        (old, new)
        for new, old in pairwise(runs)
        if _same_gpu_within_hours(old, new) or not _same_gpu_within_hours(a, b)
    ]
    changes = [each for old, new in steps for each in _unchanged(old, new, method)]
    if len(steps) < 2 or len(changes) < _MIN_CHANGES:
        return assumed
    total = (_MAD_TO_DEVIATION * statistics.median(abs(each.change) for each in changes)) ** 2
    own = math.sqrt(max(0.0, total - statistics.median(each.observed * each.weight for each in changes)))
    evidence = f"{counted(len(changes), 'unchanged row')} in {counted(len(steps), 'pair')} of earlier runs"
    if own > assumed.deviation:
        return Drift(own, f"estimated from {evidence}", assumed.on_host)
    return Drift(assumed.deviation, f"{assumed.source}; {evidence} show no more", assumed.on_host)


def row_drift(drift: Drift, noise: Noise, a: Result, b: Result) -> float:
    unsteady = is_unsteady(a) or is_unsteady(b)
    # Whatever scatters the samples of one run, a busy neighbour or a launch's two modes, moves whole runs too.
    scatter = max(a.spread_pct or 0, b.spread_pct or 0) / 100
    if unsteady or drift.on_host:
        return max(drift.deviation, UNSTEADY_SHARE if unsteady else 0, _HOST_SPREADS * scatter)
    return max(math.hypot(drift.deviation, noise.drift_us / (a.time_us or math.inf)), _GPU_SPREADS * scatter)


def _same_gpu_within_hours(a: Run, b: Run) -> bool:
    try:
        apart = abs(datetime.fromisoformat(a.started or "") - datetime.fromisoformat(b.started or ""))
    except (ValueError, TypeError):
        return False
    return a.environment.uuid == b.environment.uuid and apart < _WITHIN_HOURS


def _unchanged(old: Run, new: Run, method: Method | None) -> list[Evidence]:
    def software(run: Run) -> tuple[str | None, ...]:
        return run.environment.driver, run.environment.torch, run.environment.triton

    def identity(result: Result) -> tuple[object, ...]:
        return result.op, result.impl_hash, result.op_hash, result.method, result.mode, case_text(result.case)

    alike = (result for result in old.results if method_name(result.method) == method_name(method))
    earlier = {identity(result): result for result in alike if result.impl_hash}
    noise = noise_of(Environment(), method)
    found = []
    for result in new.results if software(old) == software(new) else []:
        before = earlier.get(identity(result))
        a, b = (process_times(before), process_times(result)) if before else (None, None)
        if a and b and (evidence := unpaired(a, b, noise)):
            found.append(evidence)
    return found
