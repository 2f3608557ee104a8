"""Find out more about a wrong call: late work, a lower precision, or a dependence on what a buffer held."""

import threading
import time
from typing import TYPE_CHECKING

from kbench.numerics import nested
from kbench.numerics.lower_precision import lower_precision
from kbench.problems.interface import Data, Draw

if TYPE_CHECKING:
    from kbench.worker.case_runner import CaseRunner, FinishedCall

_LATE_WORK_S = 0.05
_LATE_THREAD_S = 2.0


def diagnose(runner: "CaseRunner", call: "FinishedCall") -> str:
    """Sentences to follow the verdict, each after a space."""
    if call.snapshot is None or not nested.tensors(call.outcome):
        return ""
    if call.number == runner.calls and call.snapshot.live:
        _wait_for_late_work(runner, call)
    earlier = f" The {call.number - 1} before it passed." if call.number > 2 else ""
    earlier = " The first call passed." if call.number == 2 else earlier
    try:
        with runner.device.harness_memory():
            reference = runner.impl.problem.reference_call(call.draw)
            precision = reference and lower_precision(reference, call.snapshot.outcome)
    except Exception:  # Not every reference runs in both precisions, or has the room to.
        precision = None
    if precision:
        return f" {precision}."
    guarded = runner.guard_bytes.on
    runner.guard_bytes.next_pattern()
    try:
        zeroed = _on_zeros(runner, call.draw)
        on_zeros = zeroed and not runner.judge(runner.plain_call(call.draw, zeroed)).problem
        del zeroed
        on_poison = not runner.judge(runner.plain_call(call.draw, runner.copy_for_impl(call.draw, call.fill))).problem
    except Exception:  # The wrong answer stands, whatever the impl does when it is asked again.
        return earlier
    if on_zeros and not on_poison:
        return " It is right when the output buffer starts as zeros, so it depends on the buffer's old contents."
    beyond = " Other bytes lay around its buffers, so look for a read out of bounds too." * guarded
    return earlier + (f" A later call on the same inputs was right.{beyond}" if on_poison else "")


def _on_zeros(runner: "CaseRunner", draw: Draw) -> Data | None:
    """The draw with its output buffers zeroed, if it has any. In GPU MODE's data they are what is all NaN."""
    data = runner.copy_for_impl(draw, lambda _: 0)
    unwritten = [each for each in nested.tensors(data) if each.is_floating_point() and each.isnan().all()]
    for each in unwritten:
        each.detach().zero_()
    return data if unwritten or data[len(runner.impl.problem.source.inputs) :] else None


def _wait_for_late_work(runner: "CaseRunner", call: "FinishedCall") -> None:
    """A thread that is still at work leaves an output that only looks wrong."""
    patience_s = _LATE_THREAD_S if threading.active_count() > 1 else _LATE_WORK_S
    for _ in range(round(patience_s / _LATE_WORK_S)):
        time.sleep(_LATE_WORK_S)
        with runner.impl.watchdog.in_impl():
            runner.device.synchronize()
        with runner.device.harness_memory():
            call.require_finished()
