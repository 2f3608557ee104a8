"""Check and time one impl on one case, and make its result."""

import os
import shlex
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from kbench.devices.nvidia import nvml
from kbench.engine.launchers.sanitizer import Sanitizer
from kbench.engine.logs import Log
from kbench.engine.plan import Task, source
from kbench.engine.pool import Crew
from kbench.engine.process import Launcher, Worker
from kbench.problems.files import shown
from kbench.records.results import device_findings, process_findings
from kbench.records.roofline import Limits
from kbench.records.schema import Case, Environment, Finding, Result, Settings, case_flags, case_text, method_flags
from kbench.stats.roofline import bound
from kbench.stats.samples import merge_telemetry, spread, worst_accuracy
from kbench.worker.protocol import Audit, Check, Checked, Done, Failed, Load, Rejected, Time, Timed

Role = Literal["benchmark", "test"]


@dataclass(frozen=True)
class Site:
    """What all the jobs of a run share."""

    launcher: Launcher
    environment: Environment
    settings: Settings
    device: str
    kind: str
    limits: Limits | None
    out: Path
    # An op is audited once for each case, by whichever impl's worker gets there first.
    audits: dict[tuple[str, str], list[Finding]] = field(default_factory=dict)
    # Someone waits for the answer, as in a watch: nothing is traced, and workers warm up side by side.
    hurried: bool = False
    # Gives workers, in place of a new fork for each.
    hire: Callable[[Log], Worker] | None = None

    @property
    def traces(self) -> bool:
        if self.hurried:
            return False
        return self.kind == "profile" or (self.kind != "test" and self.environment.uuid is not None)

    @property
    def crew_size(self) -> int:
        """The workers that give samples, and one more that is traced."""
        return self.settings.processes + self.traces


class Measurer:
    def __init__(self, site: Site, task: Task, log: Log) -> None:
        self.site, self.task, self.log = site, task, log
        uuid = site.environment.uuid
        self.crew = Crew(self._start, self.load, alone=uuid is not None and nvml.allows_one_process(uuid))

    def result(self, case: Case, role: Role, *, timed: bool, audited: bool = True, timing_next: bool = False) -> Result:
        """With `timing_next`, the other workers start while this case is checked."""
        history, crowded = list(self.crew.history), len(self.crew.workers) > 1
        try:
            if timing_next:
                self.crew.call_up(self.site.crew_size, case)
            return self._passing(case, role, timed=timed, audited=audited)
        except Rejected as rejection:
            first = rejection.failed
            crowded |= len(self.crew.workers) > 1
        if first.status == "skipped" and not self.crew.import_failure:
            return self.row(case, role, status="skipped", message=first.message)
        self.crew.dismiss()
        cases, failed = [case], first
        for_memory = first.status == "oom" and crowded and self.site.environment.uuid is not None
        if for_memory or (history and first.status != "timeout"):
            # In new processes the case has all the memory, and fails just as the command that reproduces it will.
            self.crew.alone |= for_memory
            try:
                again = self._passing(case, role, timed=timed, audited=audited)
                if for_memory:
                    return again
                cases = [*history, case]
                failed.message += "\nIn a new process it passed, so it fails by chance or after the earlier cases."
            except Rejected as rejection:
                failed = rejection.failed
            self.crew.dismiss()
        return self.failure(failed, cases, role, timed=timed)

    def failure(self, failed: Failed, cases: Sequence[Case], role: Role, *, timed: bool) -> Result:
        """The row for the last of `cases`, which are those that it takes to reproduce."""
        case = cases[-1]
        result = self.row(case, role, status=failed.status, message=failed.message, accuracy=failed.accuracy)
        if failed.status != "skipped":
            self.log.write(f"[kbench] {case_text(case)}: {failed.status}: {failed.message}\n".encode())
            result.log, result.reproduce = shown(self.log.path), self._command(cases, timed=timed)
        return result

    def row(self, case: Case, role: Role, **fields: object) -> Result:
        job, loaded = self.task.job, self.crew.loaded
        return Result(
            op=job.op,
            impl=job.impl,
            case=case,
            role=role,
            method=job.method,
            op_hash=job.op_hash,
            impl_hash=job.impl_hash,
            import_s=loaded.import_s if loaded else None,
            torch_flags=loaded.torch_flags if loaded else {},
            **fields,  # type: ignore[arg-type]
        )

    def _passing(self, case: Case, role: Role, *, timed: bool, audited: bool) -> Result:
        crew, settings = self.crew, self.site.settings
        if timed:
            crew.settle()
        checked = self._check(case)
        crew.history.append(case)
        if timed:
            # The check has built and tuned the impl for this case, and for no other.
            rehearsed = case if self.site.hurried else (self.task.op.test or [case])[0]
            crew.call_up(self.site.crew_size, rehearsed, with_impl=self.site.hurried)
            crew.settle()
        turns = [crew.worker(0).ask(Time(case), Timed)] if timed else []
        key = (self.task.op.name, case_text(case))
        if audited and key not in self.site.audits and not settings.sanitizer:
            self.site.audits[key] = crew.worker(0).ask(Audit(case), Done).findings
        for index in range(1, settings.processes if timed else 0):
            crew.release(index - 1)
            # Equal counts give each process the same weight in the median.
            turns.append(crew.worker(index).ask(Time(case, len(turns[0].process.samples_us)), Timed))
        if timed:
            crew.release(settings.processes - 1)
        assert crew.loaded
        findings = [*crew.loaded.findings, *checked.findings, *self.site.audits.get(key, [])]
        result = self.row(case, role, status="pass", findings=findings, accuracy=checked.accuracy)
        result.first_call_s, result.peak_memory_bytes = checked.first_call_s, checked.peak_memory_bytes
        result.work_bytes, result.work_flops = checked.work_bytes, checked.work_flops
        result.imports_hash = checked.imports_hash
        if turns:
            add_turns(result, turns, len(crew.workers))
        if self.site.limits and result.time_us:
            work = (checked.work_bytes, checked.output_bytes, checked.work_flops, checked.arithmetic)
            result.limit = bound(self.site.limits, result.time_us, *work)
        return result

    def _check(self, case: Case) -> Checked:
        launcher = self.site.launcher
        try:
            checked = self.crew.worker(0).ask(Check(case, self.site.settings.seeds), Checked)
        except Rejected:
            if isinstance(launcher, Sanitizer):
                launcher.require_clean(self.log)
            raise
        if isinstance(launcher, Sanitizer):
            launcher.require_clean(self.log)
        return checked

    def _start(self) -> Worker:
        if self.site.hire:
            return self.site.hire(self.log)
        return Worker(self.site.launcher, self.log, self.site.settings.timeout_s)

    def load(self, process: int) -> Load:
        task, settings = self.task, self.site.settings
        impl, gpu = os.fsencode(task.impl.path), self.site.environment.uuid
        return Load(source(task.op), impl, task.job.method, settings.seed, process, gpu, bool(settings.sanitizer))

    def _command(self, cases: Sequence[Case], *, timed: bool) -> str:
        task, settings, defaults = self.task, self.site.settings, Settings()
        method, by_name = task.job.method, task.op.impls().get(task.impl.name) == task.impl.path
        path = shown(task.impl.path)
        impl = task.impl.name if by_name else path if path.endswith(".py") or "/" in path else f"./{path}"
        words = ["kbench", "run" if timed else "test", task.op.target, "--impl", impl]
        words += case_flags(cases)
        words += ["--seed", str(settings.seed), *(method_flags(method) if timed else [])]
        optional = [
            ("--device", self.site.device, self.site.device != "auto"),
            ("--seeds", settings.seeds, settings.seeds != defaults.seeds),
            ("--timeout", f"{settings.timeout_s:g}", settings.timeout_s != defaults.timeout_s),
            ("--sanitize", settings.sanitizer, settings.sanitizer),
            ("--processes", settings.processes, timed and settings.processes != defaults.processes),
        ]
        return shlex.join(words + [str(word) for flag, value, wanted in optional if wanted for word in (flag, value)])


def add_turns(result: Result, turns: Sequence[Timed], own_processes: int) -> None:
    """Extend a passing result with the samples of more processes, one for each turn."""
    result.processes += [turn.process for turn in turns]
    result.samples_us = [sample for process in result.processes for sample in process.samples_us]
    result.time_us = statistics.median(result.samples_us)
    result.mean_us = round(statistics.fmean(result.samples_us), 3)
    share = spread(result.samples_us)
    result.spread_pct = None if share is None else round(100 * share, 2)
    result.accuracy = worst_accuracy([*filter(None, [result.accuracy]), *(turn.accuracy for turn in turns)])
    latest = merge_telemetry(turn.telemetry for turn in turns)
    result.telemetry = merge_telemetry([result.telemetry, latest])
    findings = [*result.findings, *(finding for turn in turns for finding in turn.findings)]
    findings += [*device_findings(latest, own_processes), *process_findings(result.processes)]
    result.findings = list({finding.code: finding for finding in findings}.values())
