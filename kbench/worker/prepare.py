"""All that a worker can make ready before its impl is known."""

import contextlib
import importlib
from dataclasses import replace
from pathlib import Path

from kbench.devices.choose import open_device
from kbench.numerics.lower_precision import lower_precision
from kbench.numerics.soundness import sound_answer
from kbench.problems.stress_kinds import DEFAULT_STRESS, kinds_at
from kbench.worker.case_runner import WARM_UP_BYTES, CaseRunner
from kbench.worker.guard.guard import SettingsGuard
from kbench.worker.loaded_impl import LoadedImpl, new_guard, problem_on_device
from kbench.worker.protocol import Prepare
from kbench.worker.stress.check import StressCheck
from kbench.worker.watchdog import Watchdog


def prepare_worker(request: Prepare, watchdog: Watchdog) -> LoadedImpl:
    problem, device = problem_on_device(request), open_device(request.environment)
    problem.open(device, 0)
    if request.environment.on_gpu:
        # An impl that needs Triton will say what is wrong with it.
        with contextlib.suppress(Exception):
            importlib.import_module("kbench.worker.empty_kernel").empty_kernel[(1,)]()
    # Its seed is none that an impl gets, so that no answer that is left in memory is ever asked for.
    blank = LoadedImpl(problem, lambda _: None, None, Path(), device, SettingsGuard(), watchdog, request.method, -1, 0)
    blank = replace(blank, mode=request.mode)
    runner = CaseRunner(blank, request.case)
    if runner.warm_up_harness() <= WARM_UP_BYTES and request.checks and request.environment.on_gpu:
        _warm_up_checks(runner)
    del runner
    device.release_memory()
    return replace(blank, guard=new_guard(problem))


def _warm_up_checks(runner: CaseRunner) -> None:
    """CUDA loads each of torch's kernels at its first use, and for those of the checks that takes most of a second."""
    problem = runner.impl.problem
    with runner.device.harness_memory():
        call = problem.reference_call(runner.draw()) if problem.source.foreign else None
        if call and (answer := sound_answer(call)):
            answer.judge(ideal := answer.ideal())
            del answer
            lower_precision(call, ideal)
    StressCheck(runner).warm_up(kinds_at(DEFAULT_STRESS))
