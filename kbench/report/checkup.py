"""What `kbench doctor` found, as text: the machine's parts and the GPU's roofline."""

from kbench.records.checkup import Checkup
from kbench.records.roofline import Roofline
from kbench.report.layout import aligned, described
from kbench.units import figure, size_text, time_text


def checkup_text(checkup: Checkup, width: int) -> str:
    entries = [
        (f"{'ok' if item.present else '--'}  {item.name}", f"{item.detail}\n{item.remedy or ''}")
        for item in checkup.items
    ]
    return "\n".join([*described(entries, width), *(["", *_roofline_lines(checkup.limits)] if checkup.limits else [])])


def _roofline_lines(roofline: Roofline) -> list[str]:
    rows = [["bytes", "read", "GB/s", "write", "GB/s", "copy", "GB/s"]]
    for size, *times in zip(roofline.sizes_bytes, roofline.read_us, roofline.write_us, roofline.copy_us, strict=True):
        rows.append([size_text(size), *(cell for us in times for cell in (time_text(us), figure(size / us / 1e3)))])
    rates = ", ".join(f"{name} {figure(rate)}" for name, rate in roofline.tflops.items())
    return [
        f"Roofline from a cold cache, measured on {roofline.measured[:10]}:",
        f"  an empty launch takes {time_text(roofline.launch_us)}",
        f"  matrix products, in TFLOP/s: {rates}",
        *(f"  {line}" for line in aligned(rows, "r" * 7)),
    ]
