"""Check a callable in the caller's own process, as a worker checks an impl."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from kbench.devices.interface import Device
from kbench.problems.callables.problem import CallableProblem, Reference, study
from kbench.problems.interface import ImplFunction
from kbench.problems.kernelbench.parameters import differing_names, state_of
from kbench.problems.stress_kinds import kinds_at
from kbench.records.failure import Rejected
from kbench.records.results import CORRECTNESS_WARNINGS
from kbench.records.schema import Finding, Method, Settings
from kbench.text import Notice, listed
from kbench.worker.case_runner import CaseRunner
from kbench.worker.checks.calls import check_case
from kbench.worker.guard.guard import SettingsGuard
from kbench.worker.loaded_impl import LoadedImpl
from kbench.worker.modes.table import MODE_BY_NAME
from kbench.worker.protocol import Checked
from kbench.worker.stress.check import StressCheck
from kbench.worker.watchdog import Watchdog
from kbench.workflows.callables.device import callers_device
from kbench.workflows.callables.state import with_callers_state_kept

Function = Callable[..., Any]


def check_callable(
    function: Function, reference: Function, make: Callable[[], Any], stress: str, mode: str, notice: Notice
) -> str | None:
    """What is wrong with it, if anything."""
    seed = torch.initial_seed()
    with (
        with_callers_state_kept(make, reference) as inputs,
        callers_device(inputs.device, notice, timing=False) as device,
    ):
        impl = loaded(function, study(reference, inputs, is_reference=True), device, Method(), mode, seed)
        try:
            findings = checked(CaseRunner(impl, {}), stress).findings
            causes = [f"{each.code}: {each.message}" for each in findings if each.code in CORRECTNESS_WARNINGS]
        except Rejected as rejection:
            status = rejection.failure.status
            causes = [f"{'not checked' if status == 'skipped' else status}: {rejection.failure.message}"]
            causes[0] += other_parameters(function, reference)
    repeat = f"Seed {seed}. To repeat it, call torch.manual_seed({seed}) first."
    repeat += " For an op.py, run `kbench new NAME`." * any("op.py" in cause for cause in causes)
    return "\n".join([*(f"{name_of(function, 'fn')}: {cause}" for cause in causes), repeat]) if causes else None


def other_parameters(function: Function, reference: Function | None) -> str:
    """Two modules that are made alike still draw weights of their own."""
    names = differing_names(function, state_of(reference))
    return f" Its {listed(names)} and the reference's differ. Copy them with load_state_dict()." * bool(names)


def name_of(function: object, otherwise: str) -> str:
    name = str(getattr(function, "__name__", type(function).__name__))
    return otherwise if name in ("<lambda>", "partial", "NoneType") else name


def loaded(
    function: Function, reference: Reference, device: Device, method: Method, mode: str, seed: int
) -> LoadedImpl:
    problem = MODE_BY_NAME[mode].problem(CallableProblem(reference, function))
    # Nobody watches for a time-out, so the watchdog's memory need not be shared.
    return LoadedImpl(
        problem,
        _call(problem),
        None,
        Path(),
        device,
        SettingsGuard(),
        Watchdog(-1),
        method,
        seed,
        0,
        build=_call,
        mode=mode,
    )


def checked(runner: CaseRunner, stress: str) -> Checked:
    found, stressing = check_case(runner, Settings().seeds), StressCheck(runner)
    # The caller has chosen between train() and eval().
    for kind in (kind for kind in kinds_at(stress) if kind != "eval"):
        if problem := stressing.check(kind).problem:
            found.findings.append(Finding("fails-stress", f"is right on the given inputs, but wrong {problem}."))
            break
        runner.device.synchronize()
    return found


def _call(problem: Any) -> ImplFunction:
    forward: CallableProblem = getattr(problem, "forward", problem)
    return forward.impl_call()
