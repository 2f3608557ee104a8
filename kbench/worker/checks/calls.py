"""The untimed calls that a case must pass, each aimed at one way for a kernel to be wrong."""

import time

import torch

from kbench.numerics import nested
from kbench.problems.importer import imports_hash
from kbench.records.schema import Finding
from kbench.worker.case_runner import Bench, Call
from kbench.worker.protocol import Checked, Rejected

_LATE_HOLD_US = 1000.0
_MAX_LATE_HOLD_US = 100_000.0
# Enough new tensors for the allocator to reuse an address, and for Python to reuse an id.
_REUSE_CALLS = 12
_ARITHMETIC = {torch.float64: "fp64", torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}


def check(bench: Bench, seeds: int) -> Checked:
    bench.require_support()
    first_call_s, output_bytes, arithmetic = _first_call(bench)
    for _ in range(seeds - 1):
        bench.accept(bench.plain_call(bench.draw()))
    if bench.has_exact_inputs:
        bench.accept(bench.plain_call(bench.draw(exact=True)))
    peak, host_us = _on_spoiled_memory(bench)
    if bench.device.has_streams:
        _on_late_inputs(bench, host_us)
    _on_rewritten_inputs(bench)
    findings = list(bench.findings.values())
    work = (bench.work_bytes, bench.work_flops, imports_hash(), output_bytes, arithmetic)
    return Checked(bench.take_accuracy(), findings, first_call_s, peak, *work)


def _first_call(bench: Bench) -> tuple[float, int, str | None]:
    draw = bench.draw()
    data = bench.hand_out(draw)
    bench.device.synchronize()
    began = time.perf_counter()
    call = bench.call(draw, data)
    elapsed = time.perf_counter() - began
    bench.accept(call)
    floats = [each for each in nested.tensors(bench.inputs(draw.data)) if each.is_floating_point()]
    arithmetic = _ARITHMETIC.get(max(floats, key=nested.size_bytes).dtype) if floats else None
    return round(elapsed, 4), nested.size_bytes(call.outcome), arithmetic


def _on_spoiled_memory(bench: Bench) -> tuple[int | None, float]:
    """Code that reads torch.empty() is often handed zeros, and passes by luck."""
    draw = bench.draw()
    data = bench.hand_out(draw)
    peaks = []
    with bench.device.spoiled_free_memory():
        peak = bench.device.watch_peak()
        call = bench.call(draw, data, after=lambda: peaks.append(peak()))
    bench.accept(call, " (with free memory overwritten)")
    return peaks[0], call.lap.host_us


def _on_late_inputs(bench: Bench, host_us: float) -> None:
    """Work on a stream that does not wait for the current one would run during the hold, before the timer starts."""
    hold_us = min(_LATE_HOLD_US + 4 * host_us, _MAX_LATE_HOLD_US)

    def late_call() -> Call:
        draw = bench.draw()
        data = bench.housed(draw, bench.hand_out(bench.draw()))
        bench.device.synchronize()

        def deliver() -> None:
            bench.device.hold(hold_us)
            bench.rewrite(data, draw)

        return bench.call(draw, data, deliver)

    call = late_call()
    if bench.verdict(call).problem:
        on_time = bench.verdict(bench.plain_call(call.draw))
        if not on_time.problem and bench.verdict(late_call()).problem:
            raise Rejected(
                "invalid",
                "reads its inputs on a stream that does not wait for the current one, so it starts before the timer "
                "and before its inputs are sure to be ready. Begin with side.wait_stream(torch.cuda.current_stream()).",
            )
    bench.accept(call)


def _on_rewritten_inputs(bench: Bench) -> None:
    call = _call_again_after_rewriting(bench)
    # A stale cache fails every time, which tells it from a kernel that is wrong now and then.
    stale = bench.verdict(call).problem and all(
        bench.verdict(_call_again_after_rewriting(bench)).problem for _ in range(2)
    )
    if not stale:
        bench.accept(call)
        return
    message = (
        "is wrong after its inputs change in place: it keeps something derived from them under the tensor's "
        "identity. New tensors are right, and are what is timed. Compare values before reusing it."
    )
    bench.findings["stale-cache"] = Finding("stale-cache", message)
    del call
    for _ in range(_REUSE_CALLS):
        bench.accept(bench.plain_call(bench.draw()))


def _call_again_after_rewriting(bench: Bench) -> Call:
    old = bench.plain_call(bench.draw())
    bench.accept(old)
    data = old.data
    del old  # Its copies of a large case are in the way.
    new = bench.draw()
    data = bench.housed(new, data)
    bench.rewrite(data, new)
    return bench.plain_call(new, data)
