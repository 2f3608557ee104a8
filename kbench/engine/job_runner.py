"""Check and time one impl on one case, and make its result."""

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from kbench.devices.nvidia import nvml
from kbench.engine.context import RunContext
from kbench.engine.logs import Log
from kbench.engine.plan import Task
from kbench.engine.pool import WorkerPool, fall_back_to_one_worker
from kbench.problems.configs import Chosen, chosen, saved_for, tuned_path
from kbench.records.failure import Failure, Rejected
from kbench.records.labels import case_flags, case_text
from kbench.records.results import worst_accuracy
from kbench.records.schema import QUICK, TUNE, Case, Finding, Method, Process, Result, Role, Settings
from kbench.stats.roofline import roofline_share
from kbench.system.paths import is_builtin, shown
from kbench.text import first_line
from kbench.timing.methods import method_flags, times_single_calls
from kbench.timing.sampler import Samples
from kbench.timing.summary import add_samples, worded_for_reference
from kbench.worker.protocol import Audit, Check, Checked, Done, FilesInUse, Load, Time, WarmUp


class JobRunner:
    def __init__(self, context: RunContext, task: Task, log: Log) -> None:
        self.context, self.task, self.log, self.settings = context, task, log, context.config.settings
        start = partial(context.launcher, log, self.settings.timeout_s)
        self.pool = WorkerPool(start, self.load, one_at_a_time=nvml.allows_one_process(context.environment.uuid))
        self._saved = saved_for(task.choices, task.job, context.environment.device)
        self.files_in_use: list[FilesInUse] = []
        self.roofline = context.roofline if task.job.method.name == context.roofline_method else None
        # CUPTI slows a process's launches for good, so only one that has given all its samples may be traced.
        self.traces_last_worker = len(task.job.cases) == 1 and context.config.trace == "kernels"
        self._pool_size = self.settings.processes + (context.traces and not self.traces_last_worker)
        # A call may pass alone and fail in a graph or a loop, so an untimed run checks one sample too.
        self._checks_a_sample = not (context.config.timed or times_single_calls(task.job.method))

    def result(self, case: Case, role: Role, *, timed: bool, audited: bool = True, timing_next: bool = False) -> Result:
        """With `timing_next`, the other workers start while this case is checked."""
        pool = self.pool
        if pool.one_case_each and pool.history:
            pool.end_workers()
        try:
            # Beside other jobs no core is idle, and most candidates never get as far as being timed.
            if timing_next and not self.context.gpu.overlaps:
                pool.worker(0)
                pool.start_in_background(range(self._pool_size), WarmUp(case))
            return self._passing(case, role, timed=timed, audited=audited)
        except Rejected as rejection:
            failure, cases = rejection.failure, [case]
        if failure.spoils_worker:
            pool.end_workers()
        if failure.status == "skipped" and not pool.import_failure:
            return self.row(case, role, status="skipped", message=failure.message)
        if fall_back_to_one_worker(failure, [pool]):
            return self.result(case, role, timed=timed, audited=audited)
        if (history := pool.history) and failure.status != "timeout":
            # In new processes the case fails just as the command that reproduces it will, or not at all.
            pool.end_workers()
            try:
                self._passing(case, role, timed=timed, audited=audited)
                cases = [*history, case]
                failure.message += "\nIn a new process it passed, so it fails by chance or after the earlier cases."
            except Rejected as rejection:
                failure = rejection.failure
        return self.failed_row(failure, cases, role, timed=timed)

    def sample(self, case: Case, number: int, count: int | None = None) -> Samples:
        """One turn of the worker with this number. The number also decides its inputs."""
        return self.pool.worker(number).ask(Time(case, count), Samples)

    def more_turns(self, case: Case, numbers: Iterable[int], like: Process) -> Iterator[Samples]:
        """Each takes as many samples as `like`, so that every process has the same weight in the median."""
        for number in numbers:
            yield self.sample(case, number, len(like.samples_us))
            self.pool.release_memory(number)

    def add_turns(self, result: Result, turns: Sequence[Samples], other_workers: int = 0) -> None:
        uuid, callers_gpus = self.context.environment.uuid or "", self.context.config.callers_gpus
        workers = len(self.pool.workers) + other_workers + self.context.gpu.other_workers()
        add_samples(result, turns, max(1, workers) + uuid.endswith(callers_gpus))
        if self.task.is_reference:
            result.findings = worded_for_reference(result.findings)

    def failed_row(self, failure: Failure, cases: Sequence[Case], role: Role, *, timed: bool = True) -> Result:
        """The workers are not used again."""
        self.pool.end_workers()
        return self.failure_row(failure, cases, role, timed=timed)

    def failure_row(self, failure: Failure, cases: Sequence[Case], role: Role, *, timed: bool = True) -> Result:
        """For the last of `cases`, which are those that it takes to reproduce."""
        case = cases[-1]
        if self._does_not_fit(failure, case):
            return self.row(case, role, status="skipped", message=first_line(failure.message))
        result = self.row(case, role, status=failure.status, message=failure.message, accuracy=failure.accuracy)
        if failure.status != "skipped":
            self.log.write(f"[kbench] {case_text(case)}: {failure.status}: {failure.message}\n".encode())
            result.log, result.reproduce = shown(self.log.path), self.reproduce_command(cases, timed=timed)
        return result

    def row(self, case: Case, role: Role, **fields: object) -> Result:
        job, loaded = self.task.job, self.pool.loaded
        result = Result(
            op=job.op,
            impl=job.impl,
            case=case,
            role=role,
            method=job.method,
            mode=job.mode,
            op_hash=job.op_hash,
            impl_hash=job.impl_hash,
            import_s=loaded.import_s if loaded else None,
            torch_flags=loaded.torch_flags if loaded else {},
            **fields,  # type: ignore[arg-type]
        )
        if loaded and loaded.configs:
            pinned = self.pool.pinned
            choice = chosen(loaded.configs, self._saved, case) if pinned is None else Chosen(pinned)
            result.config, result.tuned = loaded.configs[choice.number], choice.tuned
            result.findings += [_stale_tuning(self.task, choice.stale)] if choice.stale else []
        return result

    def load(self, number: int) -> Load:
        task, settings, environment = self.task, self.settings, self.context.environment
        return Load(
            op=task.op.source(),
            impl=os.fsencode(task.impl.path),
            method=task.job.method,
            seed=settings.seed,
            process=number,
            environment=environment,
            sanitized=bool(settings.sanitizer),
            mode=task.job.mode,
            entry=task.impl.entry,
            module=task.impl.module,
            saved=self._saved,
            overlaps=self.context.gpu.overlaps,
        )

    def close(self) -> None:
        self.pool.end_workers()
        self.log.close()

    def _does_not_fit(self, failure: Failure, case: Case) -> bool:
        """Whether memory ran out on a case that the user did not write, in code that the user did not write."""
        op = self.task.op
        given = op.format.foreign or (is_builtin(op.path) and case in (*op.benchmark, *op.test))
        not_the_users = failure.too_large or self.task.job.builtin or self.task.is_reference
        return failure.status == "oom" and given and not_the_users

    def _passing(self, case: Case, role: Role, *, timed: bool, audited: bool) -> Result:
        pool, context = self.pool, self.context
        context.gpu.shared()
        if timed:
            pool.wait()
        checked = self._check(case)
        if self._checks_a_sample:
            batch = self.sample(case, 0, 1)
            checked.accuracy = worst_accuracy([checked.accuracy, *filter(None, [batch.accuracy])])
        key = (self.task.op.name, case_text(case), self.task.job.mode)
        if audited and key not in context.audits and not context.sanitizer:
            context.audits[key] = pool.worker(0).ask(Audit(case), Done).findings
        assert pool.loaded
        findings = [*pool.loaded.findings, *checked.findings, *context.audits.get(key, [])]
        result = self.row(case, role, status="pass", findings=findings, accuracy=checked.accuracy)
        result.first_call_s, result.peak_memory_bytes = checked.first_call_s, checked.peak_memory_bytes
        result.work_bytes, result.work_flops = checked.work_bytes, checked.work_flops
        result.imports_hash = checked.imports_hash
        if timed:
            first = self._first_turn(case)
            pool.release_memory(0)
            self.add_turns(result, [first, *self.more_turns(case, range(1, self.settings.processes), first.process)])
        if self.roofline and result.time_us:
            work = (checked.work_bytes, checked.output_bytes, checked.work_flops, checked.arithmetic)
            result.limit = roofline_share(self.roofline, result.time_us, *work)
        pool.history.append(case)
        return result

    def _check(self, case: Case) -> Checked:
        sanitizer = self.context.sanitizer
        try:
            checked = self.pool.worker(0).ask(Check(case, self.settings.seeds), Checked)
        except Rejected:
            if sanitizer:
                sanitizer.require_clean(self.log)
            raise
        if sanitizer:
            sanitizer.require_clean(self.log)
        self.files_in_use.append(checked.files)
        return checked

    def _first_turn(self, case: Case) -> Samples:
        context, numbers = self.context, range(self._pool_size)
        # The check has built and tuned the impl for this case, and for no other.
        if context.warm_up_together:
            self.pool.warm_up_in_background(numbers, WarmUp(case, with_impl=True))
        else:
            self.pool.start_in_background(numbers, WarmUp((self.task.op.test or [case])[0]))
        self.pool.wait()
        context.gpu.exclusive()
        return self.pool.worker(0).ask(Time(case, most=context.config.most_samples), Samples)

    def reproduce_command(self, cases: Sequence[Case], *, timed: bool) -> str:
        task, settings, defaults = self.task, self.settings, Settings()
        method, by_name = task.job.method, task.op.named_impls().get(task.impl.name) == task.impl.path
        impl, device = task.impl.name if by_name else task.impl.as_written(), self.context.config.device
        # No other command tries a configuration that is neither the first nor saved.
        verb = TUNE if self.context.config.kind == TUNE else "run" if timed else "test"
        timed = verb != "test"
        words = ["kbench", verb, task.op.target, "--impl", impl]
        words += case_flags(cases)
        method = method if timed or self._checks_a_sample else Method()
        words += ["--seed", str(settings.seed), *method_flags(method, task.job.mode)]
        optional = [
            ("--device", device, device != "auto"),
            ("--stress", settings.stress, settings.stress == "all"),
            ("--seeds", settings.seeds, settings.seeds != defaults.seeds),
            ("--timeout", f"{settings.timeout_s:g}", settings.timeout_s != defaults.timeout_s),
            ("--sanitize", settings.sanitizer, settings.sanitizer),
            ("--processes", settings.processes, timed and settings.processes > defaults.processes),
        ]
        words += ["--quick"] * (timed and self.context.config.kind == QUICK)
        return shlex.join(words + [str(word) for flag, value, wanted in optional if wanted for word in (flag, value)])


def _stale_tuning(task: Task, changed: str) -> Finding:
    message = (
        f"{changed} changed since {shown(tuned_path(task.impl))} was saved, so that choice is stale and the first "
        "configuration was used. Run `kbench tune --save` again."
    )
    return Finding("stale-tuning", message)
