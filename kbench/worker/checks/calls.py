"""The untimed calls that a case must pass, each aimed at one way for a kernel to be wrong."""

import torch

from kbench.numerics import nested
from kbench.records.failure import Rejected
from kbench.records.schema import Finding
from kbench.worker.case_runner import CaseRunner, FinishedCall
from kbench.worker.checks.aliasing import aliased_input, aliases_input
from kbench.worker.checks.precision import imprecise
from kbench.worker.compilers import has_compiled
from kbench.worker.guard.guard_bytes import GuardedAllocations
from kbench.worker.protocol import Checked

_LATE_BLOCK_US = 1000.0
_MAX_LATE_BLOCK_US = 100_000.0
# Enough new tensors for the allocator to reuse an address, and for Python to reuse an id.
_REUSE_CALLS = 12
_ARITHMETIC = {torch.float64: "fp64", torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
_ARITHMETIC |= {torch.float8_e4m3fn: "fp8", torch.float8_e5m2: "fp8"}


def check_case(runner: CaseRunner, seeds: int) -> Checked:
    with runner.impl.files.recording(), runner.guard_bytes.around_buffers():
        runner.require_support()
        first_call_s, output_bytes, arithmetic = _first_call(runner)
    for number in range(1, seeds):
        with runner.guard_bytes.around_buffers():
            # torch.compile would compile again under a mode, and its own kernels are not the author's.
            guarded = number == 1 and not has_compiled() and runner.device.home == runner.device.target
            runner.accept(_with_guarded_allocations(runner) if guarded else runner.plain_call(runner.draw()))
    if runner.has_exact_inputs:
        runner.accept(runner.plain_call(runner.draw(exact=True)))
    if runner.impl.problem.captured:
        runner.accept(runner.plain_call(runner.captured_draw()), " (on the captured inputs)")
    peak, host_us = _on_poisoned_memory(runner)
    if runner.device.has_streams:
        _on_late_inputs(runner, host_us)
    _on_rewritten_inputs(runner)
    findings = runner.all_findings()
    work = (runner.work_bytes, runner.work_flops, output_bytes, arithmetic)
    return Checked(runner.take_accuracy(), findings, first_call_s, peak, *work, runner.impl.files.take())


def _first_call(runner: CaseRunner) -> tuple[float, int, str | None]:
    draw = runner.draw()
    data = runner.copy_for_impl(draw)
    runner.device.synchronize()
    began = runner.impl.watchdog.clock()
    call = runner.call(draw, data)
    elapsed = runner.impl.watchdog.clock() - began
    del data  # The reference may need their room.
    aliased = aliased_input(runner, call)
    runner.accept(call)
    output_bytes, outcome = nested.size_bytes(call.outcome), call.snapshot and call.snapshot.outcome
    assert outcome
    del call
    with runner.device.harness_memory():
        found = [aliased and aliases_input(runner, draw, aliased), imprecise(runner, draw, outcome)]
    runner.findings |= {finding.code: finding for finding in found if finding}
    floats = [each for each in nested.tensors(runner.inputs(draw.data)) if each.is_floating_point()]
    arithmetic = _ARITHMETIC.get(max(floats, key=nested.size_bytes).dtype) if floats else None
    return round(elapsed, 4), output_bytes, arithmetic


def _with_guarded_allocations(runner: CaseRunner) -> FinishedCall:
    draw, mode = runner.draw(), GuardedAllocations(runner.guard_bytes, runner.device.target)
    data = runner.copy_for_impl(draw)
    runner.device.synchronize()
    try:
        call = runner.call(draw, data, around=mode)
    except RuntimeError as error:
        if "not resizable" not in str(error):
            raise
        return runner.plain_call(runner.draw())
    if overrun := runner.guard_bytes.overrun(mode.made):
        raise Rejected("wrong", f"call {call.number}: {overrun}.")
    return call


def _on_poisoned_memory(runner: CaseRunner) -> tuple[int | None, float]:
    """Code that reads torch.empty() is often handed zeros, and passes by luck."""
    draw = runner.draw()
    data = runner.copy_for_impl(draw)
    peaks = []
    with runner.device.poisoned_free_memory():
        peak = runner.device.watch_peak()
        call = runner.call(draw, data, after=lambda: peaks.append(peak()))
    del data
    runner.accept(call, " (with free memory overwritten)")
    return peaks[0], call.timing.host_us


def _on_late_inputs(runner: CaseRunner, host_us: float) -> None:
    """Work on a stream that does not wait for the current one would run beside the blocking kernel, untimed."""
    usual_us = min(_LATE_BLOCK_US + 4 * host_us, _MAX_LATE_BLOCK_US)

    def late_call(block_us: float) -> FinishedCall:
        draw = runner.draw()
        data = runner.in_same_tensors(draw, runner.copy_for_impl(runner.draw()))
        runner.device.synchronize()

        def deliver() -> None:
            runner.device.block(block_us)
            runner.rewrite(data, draw, by_kernel=True)

        return runner.call(draw, data, deliver)

    call = late_call(usual_us)
    if runner.judge(call).problem:
        on_time = runner.judge(runner.plain_call(call.draw))
        # Behind the longest blocking kernel, so that a busy host cannot make the inputs seem to be on time.
        if not on_time.problem and runner.judge(late_call(_MAX_LATE_BLOCK_US)).problem:
            raise Rejected(
                "invalid",
                "reads its inputs on a stream that does not wait for the current one, so it starts before the timer "
                "and before its inputs are sure to be ready. Begin with side.wait_stream(torch.cuda.current_stream()).",
            )
    runner.accept(call)


def _on_rewritten_inputs(runner: CaseRunner) -> None:
    call = _call_again_after_rewriting(runner)
    # A stale cache fails every time, which tells it from a kernel that is wrong now and then.
    stale = runner.judge(call).problem and all(
        runner.judge(_call_again_after_rewriting(runner)).problem for _ in range(2)
    )
    if not stale:
        runner.accept(call)
        return
    message = (
        "is wrong after its inputs change in place: it keeps something derived from them under the tensor's "
        "identity. New tensors are right, and are what is timed. Compare values before reusing it."
    )
    runner.findings["stale-cache"] = Finding("stale-cache", message)
    del call
    for _ in range(_REUSE_CALLS):
        runner.accept(runner.plain_call(runner.draw()))


def _call_again_after_rewriting(runner: CaseRunner) -> FinishedCall:
    # The first call's inputs stay on the GPU, and may leave room for neither the generator nor the reference.
    early = runner.draw() if runner.device.low_memory else None
    old = runner.plain_call(runner.draw())
    if not early:
        runner.accept(old)
    data = tuple(runner.inputs(old.data).values())
    del old  # Its copies of a large case are in the way.
    new = early or runner.draw()
    data = runner.in_same_tensors(new, data)
    runner.rewrite(data, new)
    return runner.plain_call(new, data)
