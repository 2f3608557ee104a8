"""A profile as text for a terminal or a pipe."""

from collections.abc import Sequence

from kbench.records.labels import case_text
from kbench.records.profile import Counters, Launch, Profile, TracedLaunch, grouped
from kbench.records.results import group_by
from kbench.records.schema import Method, Result, Run
from kbench.report.layout import aligned, paragraph, side_by_side
from kbench.report.notes import Note, notes
from kbench.report.tables import roofline_text, run_summary
from kbench.report.terminal import BOLD, DIM, note_lines, styled
from kbench.text import printable
from kbench.timing.methods import method_text, variant_text
from kbench.units import energy_text, figure, percent_text, shape_text, size_text, time_text

# A longer list is folded by name and shape. The JSON and the timeline keep every launch.
MAX_STEPS = 40

_PROBLEMS = {"trace": "No trace", "host": "No host time", "ncu": "No counters", "energy": "No energy"}


def profile_text(run: Run, width: int = 80, *, colour: bool = False) -> str:
    lines = []
    for (op, case, _), results in by_case(run).items():
        method = method_text(results[0].method or Method(), results[0].mode)
        title = f"{op} {case} on {run.environment.device or 'an unknown device'} ({method})"
        lines += [*(styled(line, BOLD, colour) for line in paragraph(title, width)), ""]
        profiled = [(result, result.profile) for result in results if result.profile]
        for result, profile in profiled:
            lines += _launches(result, profile, colour)
            lines += _counters(profile.counters, profile.ncu_report, colour) if profile.counters else []
        if profiled:
            lines += [*side_by_side(_figures(profiled), width), ""]
        remarks = [*_problems(results), *notes(results, timed=True, one_case=True)]
        lines += [line for note in remarks for line in note_lines(note, width, colour)] + [""] * bool(remarks)
    return "\n".join([*lines, *paragraph(run_summary(run), width)])


def by_case(run: Run) -> dict[tuple[str, str, str], list[Result]]:
    return group_by(run.results, lambda each: (each.op, case_text(each.case), variant_text(each.method, each.mode)))


def _launches(result: Result, profile: Profile, colour: bool) -> list[str]:
    trace = profile.trace
    if trace is None:
        return []
    title = styled(printable(result.impl), BOLD, colour)
    if not trace.steps:
        return [f"{title} {'calls no torch operator' if result.kernels is None else 'launches nothing'}", ""]
    folded = len(trace.steps) > MAX_STEPS
    total_us = sum(step.time_us for step in trace.steps) or 1
    launches: Sequence[Launch] = grouped(trace.steps) if folded else trace.steps
    last = "operator" if result.kernels is None else "launch"
    header = ["count" if folded else "gap", "time", "share", "grid", "block", "regs", "shared", last]
    rows = [
        [
            (time_text(each.gap_us) if index else "") if isinstance(each, TracedLaunch) else str(each.count),
            time_text(each.time_us),
            percent_text(100 * each.time_us / total_us),
            shape_text(each.grid),
            shape_text(each.block),
            str(each.registers or "-"),
            size_text(each.shared_bytes or None),
            each.name + (f" ({size_text(each.size_bytes)})" if each.size_bytes else ""),
        ]
        for index, each in enumerate(launches)
    ]
    return [title, *_table(header, rows, colour), ""]


def _counters(counters: Sequence[Counters], report: str | None, colour: bool) -> list[str]:
    header = ["time", "SM", "memory", "DRAM", "occupancy", "L1 hit", "L2 hit", "kernel"]
    rows = [
        [
            time_text(each.time_us),
            *map(percent_text, (each.sm_pct, each.memory_pct, each.dram_pct)),
            f"{percent_text(each.occupancy_pct)} of {percent_text(each.possible_occupancy_pct)}",
            *map(percent_text, (each.l1_hit_pct, each.l2_hit_pct)),
            each.name,
        ]
        for each in counters
    ]
    first, *rest = _table(header, rows, colour)
    lines = [f"  By Nsight Compute, one kernel at a time ({printable(report or '')}):", first]
    for each, line in zip(counters, rest, strict=True):
        stalls = ", ".join(f"{reason} {percent_text(share)}" for reason, share in each.stalls_pct.items())
        lines += [line, *([styled(f"      stalls: {printable(stalls)}", DIM, colour)] if stalls else [])]
    return [*lines, ""]


def _table(header: list[str], rows: list[list[str]], colour: bool) -> list[str]:
    """Names stand last, so that a long one is neither cut nor in the figures' way."""
    kept = [index for index in range(len(header)) if any(row[index] not in ("-", "") for row in rows)]
    first, *rest = aligned([[row[index] for index in kept] for row in (header, *rows)], "r" * (len(kept) - 1) + "l")
    return [styled(f"  {first}", DIM, colour), *(f"  {line}" for line in rest)]


def _figures(profiled: Sequence[tuple[Result, Profile]]) -> list[list[str]]:
    columns = [{"": result.impl, **_call_figures(result, profile), **_energy(profile)} for result, profile in profiled]
    labels = dict.fromkeys(label for column in columns for label in column)
    rows = [[label, *(column.get(label, "-") for column in columns)] for label in labels]
    return [row for row in rows if set(row[1:]) != {"-"}]


def _call_figures(result: Result, profile: Profile) -> dict[str, str]:
    trace, roof, on_gpu = profile.trace, result.limit, result.kernels is not None
    figures = {"time": time_text(result.time_us)}
    if trace:
        figures["in kernels" if on_gpu else "in operators, traced"] = time_text(trace.busy_us)
        idle_us = sum(step.gap_us for step in trace.steps) if on_gpu else 0
        figures["idle between them"] = time_text(idle_us or None)
        figures["launches" if on_gpu else "operators"] = str(len(trace.steps))
    figures["share of roofline"] = roofline_text(result)
    figures["arithmetic"] = "less than declared" if roof and roof.less_arithmetic else "-"
    figures["host time"] = time_text(profile.host_us)
    if trace:
        figures["synchronisations"] = str(len(trace.syncs)) if on_gpu else "-"
        figures["allocations"] = f"{trace.allocations}, {size_text(trace.allocated_bytes)}".removesuffix(", 0 B")
        figures["from the driver"] = str(trace.driver_allocations or "-")
    known = result.peak_memory_bytes
    figures["peak memory"] = size_text(trace.peak_bytes if known is None and trace else known)
    for label, seconds in (("import", result.import_s), ("first call", result.first_call_s)):
        figures[label] = time_text(None if seconds is None else seconds * 1e6)
    return figures


def _energy(profile: Profile) -> dict[str, str]:
    energy = profile.energy
    if energy is None:
        return {}
    clock = f", {energy.sm_clock_min_mhz} MHz" if energy.sm_clock_min_mhz else ""
    capped = f"at {figure(energy.power_limit_w)} W{clock}" if energy.power_limit_w else f"yes{clock}"
    return {
        "energy of a call": energy_text(energy.per_call_j),
        "  of that, above idle": energy_text(energy.above_idle_j),
        "  time in that loop": time_text(energy.per_call_us),
        "  power": f"{figure(energy.power_w)} W",
        "  idle power": f"{figure(energy.idle_w)} W",
        "  power capped": "unknown" if energy.capped is None else capped if energy.capped else "no",
    }


def _problems(results: Sequence[Result]) -> list[Note]:
    found = (problem for result in results if result.profile for problem in result.profile.problems.items())
    return [Note(_PROBLEMS.get(part, part), text) for part, text in dict.fromkeys(found)]
