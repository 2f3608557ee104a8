"""From the samples of several processes to a result's figures and findings."""

import statistics
from collections.abc import Sequence

from kbench.records.results import merge_telemetry, worst_accuracy
from kbench.records.schema import Finding, Process, Result, Telemetry
from kbench.stats.samples import spread
from kbench.timing.sampler import HOST_SYNC, Samples
from kbench.timing.warm_up import STILL_FALLING, falling_findings

# Set by an administrator or the display, these fix the clock rather than pull it down during a run.
_STEADY_REASONS = {"application-clocks", "sync-boost", "display-clock"}
_CLOCK_SAG = 0.03
_PROCESS_DISAGREEMENT = 0.10


def add_samples(result: Result, turns: Sequence[Samples], own_processes: int) -> None:
    """Extend a passing result by a process for each turn. `own_processes` on the GPU are not other users of it."""
    result.processes += [turn.process for turn in turns]
    result.samples_us = [sample for process in result.processes for sample in process.samples_us]
    result.time_us = statistics.median(result.samples_us)
    result.mean_us = round(statistics.fmean(result.samples_us), 3)
    share = spread(result.samples_us)
    result.spread_pct = None if share is None else round(100 * share, 2)
    if checked := list(filter(None, [result.accuracy, *(turn.accuracy for turn in turns)])):
        result.accuracy = worst_accuracy(checked)
    latest = merge_telemetry(turn.telemetry for turn in turns)
    result.telemetry = merge_telemetry([result.telemetry, latest])
    # More processes can show that a fall in the first ones was chance.
    findings = [finding for finding in result.findings if finding.code != STILL_FALLING]
    findings += [finding for turn in turns for finding in turn.findings]
    findings += [*device_findings(latest, own_processes), *process_findings(result.processes)]
    findings += falling_findings(result.processes)
    result.findings = list({finding.code: finding for finding in findings}.values())


def worded_for_reference(findings: Sequence[Finding]) -> list[Finding]:
    """For a foreign problem's own reference, which the user cannot change."""
    message = (
        "the problem's own reference keeps the GPU waiting for the host, so its time includes host time, and speedups "
        "over it vary with the host. There is nothing to change in your solution."
    )
    return [Finding(HOST_SYNC, message) if finding.code == HOST_SYNC else finding for finding in findings]


def joined_samples(turns: Sequence[Samples]) -> Samples:
    """Several turns of one process as one."""
    parts = [turn.process for turn in turns]
    host_us = round(statistics.median(part.host_us or 0 for part in parts), 1)
    samples = [sample for part in parts for sample in part.samples_us]
    return Samples(
        Process(samples, host_us, sum(part.discarded for part in parts), parts[-1].tuning, calls=parts[-1].calls),
        [finding for turn in turns for finding in turn.findings],
        merge_telemetry(turn.telemetry for turn in turns),
        worst_accuracy([turn.accuracy for turn in turns if turn.accuracy]),
    )


def device_findings(telemetry: Telemetry | None, own_processes: int) -> list[Finding]:
    if telemetry is None:
        return []
    findings = []
    low, high = telemetry.sm_clock_min_mhz, telemetry.sm_clock_max_mhz
    reasons = [reason for reason in telemetry.throttle_reasons or () if reason not in _STEADY_REASONS]
    if reasons or (low and high and low < high * (1 - _CLOCK_SAG)):
        clock = f"the SM clock ran at {low} to {high} MHz" if low and high else "the GPU lowered its clock"
        cause = f" ({', '.join(reasons)})" if reasons else ""
        findings.append(Finding("throttled", f"{clock}{cause}. All samples were kept; a cooler GPU may be faster."))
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
