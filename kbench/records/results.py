"""Findings that follow from a result's figures, and what a run's results add up to."""

import statistics
from collections.abc import Sequence

from kbench.records.schema import Finding, Process, Result, Run, Telemetry

# These put correctness in doubt, and fail the run under --strict.
DOUBTS = frozenset({"stale-cache", "output-dtype", "output-shape", "weak-op", "fails-tests"})
# These are about the op, whichever impl's result holds them.
OF_THE_OP = frozenset({"weak-op", "derived-tolerance"})

# Set by an administrator or the display, these fix the clock rather than pull it down during a run.
_STEADY_REASONS = {"application-clocks", "sync-boost", "display-clock"}
_CLOCK_SAG = 0.03
_PROCESS_DISAGREEMENT = 0.10


def device_findings(telemetry: Telemetry | None, own_processes: int) -> list[Finding]:
    if telemetry is None:
        return []
    findings = []
    low, high = telemetry.sm_clock_min_mhz, telemetry.sm_clock_max_mhz
    reasons = [reason for reason in telemetry.throttle_reasons or () if reason not in _STEADY_REASONS]
    if reasons or (low and high and low < high * (1 - _CLOCK_SAG)):
        clock = f"the SM clock ran at {low} to {high} MHz" if low and high else "the card lowered its clock"
        cause = f" ({', '.join(reasons)})" if reasons else ""
        findings.append(Finding("throttled", f"{clock}{cause}. All samples were kept; a cooler card may be faster."))
    others = (telemetry.gpu_processes or 0) - own_processes
    if others > 0:
        who = "another process has" if others == 1 else f"{others} other processes have"
        findings.append(Finding("gpu-shared", f"{who} the GPU open and may have slowed this. See nvidia-smi."))
    return findings


def process_findings(processes: Sequence[Process]) -> list[Finding]:
    medians = [statistics.median(process.samples_us) for process in processes]
    if max(medians) <= min(medians) * (1 + _PROCESS_DISAGREEMENT):
        return []
    message = (
        f"its processes disagree by more than {_PROCESS_DISAGREEMENT:.0%}. The machine may be busy, or each process "
        "may choose another algorithm. Run it again with more --processes."
    )
    return [Finding("noisy", message)]


def failed(result: Result) -> bool:
    return result.status not in ("pass", "skipped")


def doubted(result: Result) -> bool:
    return any(finding.code in DOUBTS for finding in result.findings)


def exit_code(run: Run) -> int:
    if any(failed(result) or (run.settings.strict and doubted(result)) for result in run.results):
        return 1
    return 0 if run.complete and any(result.status == "pass" for result in run.results) else 4
