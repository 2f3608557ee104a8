"""What a worker keeps from one request to the next, and its answer to each."""

import contextlib
import gc
from collections.abc import Callable
from dataclasses import replace

from kbench.devices.choose import describe_device
from kbench.devices.errors import is_out_of_memory
from kbench.errors import UserError
from kbench.problems.formats import load_problem
from kbench.problems.importer import imports_hash
from kbench.records.failure import Rejected
from kbench.records.schema import Case
from kbench.text import encodable
from kbench.worker import protocol
from kbench.worker.autotuning import Autotuning
from kbench.worker.case_runner import CaseRunner
from kbench.worker.causes.launches import with_failed_launch
from kbench.worker.checks.audit import audit
from kbench.worker.checks.calls import check_case
from kbench.worker.compilers import forget_earlier_cases
from kbench.worker.failures import classify
from kbench.worker.loaded_impl import LoadedImpl, load_into_worker
from kbench.worker.low_memory import can_make_room, kept_by_impl, too_large
from kbench.worker.prepare import prepare_worker
from kbench.worker.profiling.costs import inspect_call, measure_call_energy
from kbench.worker.profiling.tracing import call_under_ncu, trace_calls
from kbench.worker.roofline import RooflineKernels
from kbench.worker.stress.check import StressCheck
from kbench.worker.timed_calls import ImplTimer, warm_up_early
from kbench.worker.watchdog import Watchdog


class Session:
    def __init__(self, watchdog: Watchdog, ask_for_gpu: Callable[[bool], None]) -> None:
        self._watchdog, self._autotuning = watchdog, Autotuning(watchdog, ask_for_gpu)
        self._load: protocol.Load | None = None
        self._impl: LoadedImpl | None = None
        self._case: Case | None = None
        self._runner: CaseRunner | None = None
        self._timer: ImplTimer | None = None
        self._stress: StressCheck | None = None
        # The warm-up calls that were made on this case ahead of its timing.
        self._early_calls = 0
        # How many inputs this case has had. None may come again, or an impl could remember its answer.
        self._draws = 0
        self._roofline: RooflineKernels | None = None

    def answer(self, request: protocol.Request) -> protocol.Reply:
        has_gpu = isinstance(request, protocol.Time | protocol.TraceCalls)
        try:
            with contextlib.nullcontext() if has_gpu else self._autotuning.watching():
                return self._answer(request)
        except UserError as error:
            return protocol.Unusable(encodable(str(error)))
        except Rejected as rejection:
            return with_failed_launch(rejection.failure, self._load, raised=False)
        except BaseException as error:
            return with_failed_launch(classify(error), self._load, raised=True)

    def _answer(self, request: protocol.Request) -> protocol.Reply:
        match request:
            case protocol.Describe():
                modules = [each for op in request.ops if not op.runs_in_sets for each in load_problem(op).modules]
                has_work = any(hasattr(each, "work") for each in modules)
                return protocol.Described(describe_device(request.device), has_work)
            case protocol.MeasureRoofline():
                self._roofline = self._roofline or RooflineKernels(request)
                if request.parts != "nothing":
                    return protocol.RooflineMeasured(self._roofline.measure(products=request.parts == "all"))
            case protocol.Prepare():
                self._autotuning.install(builds_ahead=request.checks)
                self._impl = prepare_worker(request, self._watchdog)
            case protocol.Load():
                self._load = request
                if request.overlaps and not self._impl:
                    self._autotuning.install(builds_ahead=request.process == 0)
                self._impl, loaded = load_into_worker(request, self._watchdog, self._impl)
                return loaded
            case protocol.Configure():
                self._configure(request.number)
            case protocol.Release():
                self._release()
            case _:
                return self._answer_within_memory(request)
        return protocol.Done()

    def _answer_within_memory(self, request: protocol.CaseRequest) -> protocol.Reply:
        assert self._impl and self._load
        device = self._impl.device
        try:
            reply = self._answer_on_case(request)
            # A patch that has only now been found was in force while the reference ran.
            if isinstance(request, protocol.Check | protocol.Time) and self._impl.guard.finds_new_patches():
                return self._answer_on_case(request)
            return reply
        except Exception as error:
            # Beside other jobs it is quicker to start again when they have gone.
            if can_make_room(error, device) and not self._load.overlaps:
                failure = None
            elif is_out_of_memory(error) and device.low_memory and self._runner and not self._runner.impl_raised:
                failure = too_large(error, self._runner.free_bytes, device.free_bytes(), self._runner.work_bytes)
            else:
                raise
        # The failed try's tensors are held by its frames, which refer to one another.
        gc.collect()
        self._release()
        if failure:
            return kept_by_impl(device) or failure
        device.low_memory = True
        return self._answer_within_memory(request)

    def _answer_on_case(self, request: protocol.CaseRequest) -> protocol.Reply:
        assert self._impl
        if self._runner and self._runner.case != request.case:
            self._release()
        if request.case != self._case:
            # What this changes in the compilers is to be in force during the impl's calls.
            with self._impl.guard.impl_state():
                forget_earlier_cases(request.case, keep_graphs=self._impl.compiled_at_import)
            self._impl.configured.choose(request.case)
            self._case, self._early_calls, self._draws = request.case, 0, 0
        runner = self._runner = self._runner or CaseRunner(self._impl, request.case, self._draws)
        match request:
            case protocol.WarmUp(with_impl=True):
                self._early_calls = warm_up_early(runner)
                return protocol.Done()
            case protocol.WarmUp():
                return protocol.Done(input_bytes=runner.warm_up_harness())
            case protocol.Check():
                checked = check_case(runner, request.seeds)
                checked.imports_hash = imports_hash(self._impl.folder)
                return checked
            case protocol.Audit():
                return protocol.Done(audit(self._impl, request.case))
            case protocol.Stress():
                self._stress = self._stress or StressCheck(runner)
                return self._stress.check(request.kind)
            case protocol.Time():
                self._timer = self._timer or ImplTimer(runner, self._early_calls, warms_up=request.warm_up)
                return self._timer.take(request.count, request.most)
            case protocol.TraceCalls():
                return trace_calls(runner, request.calls)
            case protocol.Inspect():
                return inspect_call(runner)
            case protocol.MeasureEnergy():
                return measure_call_energy(runner, request.gpu)
            case protocol.CallUnderNcu():
                call_under_ncu(runner)
        return protocol.Done()

    def _configure(self, number: int) -> None:
        assert self._impl and self._load
        # With the same inputs, free memory would hold the right answers from the configuration before.
        self._impl = replace(self._impl, seed=self._load.seed + number)
        self._impl.configured.pinned = number
        self._case = self._runner = self._timer = self._stress = None

    def _release(self) -> None:
        assert self._impl
        self._draws = self._runner.draws if self._runner else self._draws
        self._runner = self._timer = self._stress = None
        self._impl.device.release_memory()
