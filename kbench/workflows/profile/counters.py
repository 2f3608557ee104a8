"""Read the CSV of `ncu --page raw --print-units base`."""

import csv
import io
import math
import re

from kbench.devices.nvidia.kernel_names import readable
from kbench.records.profile import Counters

_SHARES = {
    "sm_pct": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "memory_pct": "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
    "dram_pct": "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "occupancy_pct": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "possible_occupancy_pct": "sm__maximum_warps_per_active_cycle_pct",
    "l1_hit_pct": "l1tex__t_sector_hit_rate.pct",
    "l2_hit_pct": "lts__t_sector_hit_rate.pct",
}
# "selected" is the cycle in which a warp does issue.
_STALL = re.compile(r"smsp__average_warps_issue_stalled_(?!selected)(\w+)_per_issue_active\.ratio")
_MAIN_STALLS = 3


def parse_counters(text: str) -> list[Counters]:
    table = "".join(line for line in io.StringIO(text) if line.startswith('"'))
    # The row under the header holds the units.
    return [_kernel(row) for row in csv.DictReader(io.StringIO(table)) if row.get("Kernel Name")]


def _kernel(row: dict[str, str]) -> Counters:
    def number(*names: str) -> float | None:
        try:
            value = float(next(filter(None, map(row.get, names)), "").replace(",", ""))
        except ValueError:  # "n/a" and "no data", for a counter that this GPU lacks.
            return None
        return value if math.isfinite(value) else None

    stalls = {match[1]: number(metric) or 0 for metric in row if (match := _STALL.fullmatch(metric or ""))}
    main = sorted((reason for reason in stalls if stalls[reason]), key=lambda reason: -stalls[reason])[:_MAIN_STALLS]
    time_ns = number("gpu__time_duration.sum")
    # The second name is that of GeForce GPUs from the RTX 50 series on.
    read, written = (number(f"dram__bytes_{way}.sum", f"dram__bytes_op_{way}.sum") for way in ("read", "write"))
    return Counters(
        name=readable(row["Kernel Name"]),
        time_us=None if time_ns is None else time_ns / 1000,
        dram_read_bytes=None if read is None else int(read),
        dram_written_bytes=None if written is None else int(written),
        stalls_pct={reason: round(100 * stalls[reason] / sum(stalls.values()), 1) for reason in main},
        **{field: number(metric) for field, metric in _SHARES.items()},
    )
