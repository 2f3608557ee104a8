"""A card's limits as text."""

from kbench.records.roofline import Limits
from kbench.report.layout import aligned
from kbench.units import figure, size_text, time_text


def limits_lines(limits: Limits) -> list[str]:
    rows = [["bytes", "read", "GB/s", "write", "GB/s", "copy", "GB/s"]]
    for size, *times in zip(limits.sizes_bytes, limits.read_us, limits.write_us, limits.copy_us, strict=True):
        rows.append([size_text(size), *(cell for us in times for cell in (time_text(us), figure(size / us / 1e3)))])
    rates = ", ".join(f"{name} {figure(rate)}" for name, rate in limits.tflops.items())
    return [
        f"Limits from a cold cache, measured on {limits.measured[:10]}:",
        f"  an empty launch takes {time_text(limits.launch_us)}",
        f"  matrix products, in TFLOP/s: {rates}",
        *(f"  {line}" for line in aligned(rows, "r" * 7)),
    ]
