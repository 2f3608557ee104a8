"""How much the time of unchanged code varies. Every verdict takes its constants from here.

A share is a standard deviation over the time. The GPU's were measured on H100s, and docs/compare.md gives the figures.
"""

from dataclasses import dataclass, replace

from kbench.records.results import has_finding
from kbench.records.schema import Result

# A time that includes host work, or that was taken on a throttled or shared GPU, depends on the day.
UNSTEADY_SHARE = 0.05
_UNSTEADY_FINDINGS = {"host-sync", "throttled", "gpu-shared"}


@dataclass(frozen=True, kw_only=True)
class Noise:
    # Between the processes of one run.
    process_us: float
    process_share: float
    # Between two runs, beyond what their processes show: on one GPU within hours, and on another GPU or day.
    drift_us: float
    drift_share: float
    other_gpu_drift_share: float
    # Of one nightly run around its row's usual time: on the baseline's GPU, and on another of that model.
    nightly_share: float
    other_gpu_nightly_share: float
    other_gpu_nightly_us: float
    # The least change that counts. A nightly verdict rests on more processes, whose mean has finer steps.
    floor_us: float
    nightly_floor_us: float


# Medians of short kernels move in steps of about 0.12 us.
GPU_NOISE = Noise(
    process_us=0.06,
    process_share=0.0025,
    drift_us=0.06,
    drift_share=0.003,
    other_gpu_drift_share=0.012,
    nightly_share=0.0025,
    other_gpu_nightly_share=0.008,
    other_gpu_nightly_us=0.1,
    floor_us=0.2,
    nightly_floor_us=0.1,
)
# A sample is the mean of many calls, so the timer's steps do not show. The shares between runs are single calls'.
GRAPH_NOISE = replace(
    GPU_NOISE,
    process_us=0.015,
    process_share=0.001,
    drift_us=0.02,
    other_gpu_nightly_us=0.05,
    floor_us=0.02,
    nightly_floor_us=0.02,
)
# The host's time is in these.
LOOP_NOISE = Noise(
    process_us=0.5,
    process_share=0.005,
    drift_us=1.0,
    drift_share=0.03,
    other_gpu_drift_share=0.1,
    nightly_share=0.02,
    other_gpu_nightly_share=0.05,
    other_gpu_nightly_us=1.0,
    floor_us=1.0,
    nightly_floor_us=1.0,
)
CPU_NOISE = Noise(
    process_us=1.0,
    process_share=0.02,
    drift_us=0.0,
    drift_share=0.02,
    other_gpu_drift_share=0.02,
    nightly_share=0.01,
    other_gpu_nightly_share=0.01,
    other_gpu_nightly_us=0.0,
    floor_us=1.0,
    nightly_floor_us=1.0,
)


def is_unsteady(result: Result) -> bool:
    return has_finding(result, _UNSTEADY_FINDINGS)
