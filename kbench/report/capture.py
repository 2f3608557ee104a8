"""What `kbench capture` recorded, or what its profile found, as text."""

import shlex
from collections.abc import Iterator, Sequence

from kbench.problems.op import input_of
from kbench.records.capture import Captured, CapturedOp, Share, Survey
from kbench.report.layout import aligned, paragraph
from kbench.text import counted, listed, printable
from kbench.units import percent_text, size_text, time_text

_HIDDEN = {
    "compile": "is called inside a compiled region, where its calls cannot be recorded or counted. "
    "Capture with TORCH_COMPILE_DISABLE=1 to get them.",
    "graph": "is called inside a CUDA graph, whose replays cannot be recorded or counted. "
    "Capture with the script's CUDA graphs turned off to get them.",
}
_ROWS, _LEAST_SHARE = 8, 0.005


def capture_lines(code: int, captured: Sequence[Captured], width: int) -> list[str]:
    lines = []
    if code:
        kept = "What was captured until then is kept." if any(each.op for each in captured) else "Nothing was captured."
        lines += ["", *paragraph(f"The script ended with exit code {code}. {kept}", width)]
    for each in captured:
        lines += ["", *_op_lines(each.function, each.op, width)] if each.op else [""]
        lines += [line for text in _gaps(each) for line in paragraph(text, width)]
        if each.op and each.op.probe.is_usable:
            mode = " --mode fwd_bwd" * bool(each.op.grad)
            lines.append(f"Next: kbench run {each.op.name} --impl original --impl FILE.py:NAME{mode}")
    return lines


def _gaps(captured: Captured) -> Iterator[str]:
    name = captured.function
    if captured.missing:
        yield f"{name} was not captured: {captured.missing}"
    elif not (captured.op or captured.skipped or captured.hidden):
        cause = (
            "was never called" if captured.is_found else "was never called, and the script never imported or defined it"
        )
        yield f"{name} {cause}. Only the script's own process is recorded. Leave out --function for a list."
    for cause, calls in captured.skipped.items():
        yield f"{counted(calls, 'call')} of {name} {'was' if calls == 1 else 'were'} left out, since {cause}."
    yield from (f"{name} {_HIDDEN[by]}" for by in captured.hidden)


def _op_lines(function: str, op: CapturedOp, width: int) -> list[str]:
    calls, signatures = sum(each.calls for each in op.cases), sum(each.signatures for each in op.cases)
    head = f"{function}: {counted(calls, 'call')} with {counted(signatures, 'signature')}."
    rows = [[f"  {each.name}", f"{each.calls:,}", f"{each.signatures:,}"] for each in op.cases]
    reduced = signatures > len(op.cases)
    table = aligned([row[: 2 + reduced] for row in (["  case", "calls", "signatures"], *rows)], "lrr"[: 2 + reduced])
    remarks = [line for text in _remarks(op, reduced=reduced) for line in paragraph(text, width)]
    return [*paragraph(f"{head} Wrote {' and '.join(op.folders)}.", width), "", *table, "", *remarks]


def _remarks(op: CapturedOp, *, reduced: bool) -> Iterator[str]:
    if op.name != op.wanted_name:
        yield f"The op is named {op.name}, since {op.wanted_name} is taken."
    if reduced:
        share = sum(each.calls * each.elements for each in op.cases) / max(
            sum(each.all_elements for each in op.cases), 1
        )
        yield (
            "Signatures that differ only in sizes and numbers were grouped by nearness, and each case is its group's "
            f"call of about the mean size. With their calls, the cases have {share:.1%} of the real calls' elements."
        )
    roles = (("constant", op.constant), ("in place", op.in_place), ("gradient", list(map(input_of, op.grad))))
    inputs = (
        name + f" ({', '.join(own)})" * bool(own)
        for name in op.inputs
        for own in [[role for role, names in roles if name in names]]
    )
    yield f"Inputs: {', '.join(inputs)}." + f" It runs under autocast to {op.autocast}." * bool(op.autocast)
    sampled = f" Past --max-size, {listed(op.sampled)} will be drawn from a sample." * bool(op.sampled)
    yield f"Their real values take {size_text(op.size_bytes)}.{sampled}"
    if op.grad and (plain := sum(each.calls for each in op.cases if not each.needs_gradient)):
        yield f"{counted(plain, 'call')} needed no gradient. Use --case to leave them out of a backward mode's total."
    if op.dropped:
        yield f"These attributes cannot be stored, and were left out: {listed(op.dropped)}."
    if op.left_out:
        yield f"{counted(op.left_out, 'call')} with other argument names or another autocast state did not fit this op."
    yield from _about_reference(op)


def _about_reference(op: CapturedOp) -> Iterator[str]:
    if op.probe.fails:
        yield f"The op does not run as it is, and needs an edit: {op.probe.fails}"
    if op.probe.is_random:
        yield "The reference gives other results on each call, so no impl can pass. Capture it without dropout."
    if op.probe.no_float64:
        remedy = "Write it in plain torch" if op.has_own_reference else "Name one in plain torch with --reference"
        yield (
            f"The reference has no float64 form: {op.probe.no_float64.rstrip('.')}. So a pass will mean only that an "
            f"impl agrees with it to a few roundings, and its own faults will go unseen. {remedy}."
        )


def survey_lines(survey: Survey, script: Sequence[str], width: int) -> list[str]:
    what = "GPU time" if survey.on_gpu else "time in torch on the CPU, since the script used no GPU"
    part = f" in its first {survey.cut_at:,} module calls" if survey.cut_at else ""
    lines = ["", *paragraph(f"The script took {time_text(survey.time_us)}{part}. That is {what}.", width)]
    for title, shares in (("module", survey.modules), ("operator", survey.operators)):
        lines += _share_lines(title, shares, survey.time_us, script)
    legend = "A share includes the backward pass. A module's own share leaves out the modules that it calls."
    if survey.hidden_us > _LEAST_SHARE * survey.time_us:
        legend += (
            f" {survey.hidden_us / survey.time_us:.0%} of the time is in compiled regions or CUDA graphs. "
            "To see into them, set TORCH_COMPILE_DISABLE=1 and turn the graphs off."
        )
    return [*lines, "", *paragraph(legend, width)]


def _is_whole_model(module: Share, all_us: float) -> bool:
    """Or its stack of layers. It only calls others, and no kernel would replace it."""
    return module.time_us > 0.7 * all_us and module.self_us < 0.15 * module.time_us


def _share_lines(title: str, shares: Sequence[Share], all_us: float, script: Sequence[str]) -> list[str]:
    parts = [each for each in shares if title != "module" or not _is_whole_model(each, all_us)]
    ranked = sorted(parts, key=lambda each: -each.time_us)[:_ROWS]
    shown = [each for each in ranked if each.time_us > _LEAST_SHARE * all_us]
    rows = [
        [
            each.name,
            f"{each.calls:,}",
            time_text(each.time_us),
            *(percent_text(100 * part / all_us) for part in (each.time_us, each.self_us)),
        ]
        for each in shown
    ]
    columns = 4 + (title == "module")
    head, *table = aligned(
        [row[:columns] for row in ([title, "calls", "time", "share", "own"], *rows)], "lrrrr"[:columns]
    )
    lines = ["", head] if shown else []
    for share, line in zip(shown, table, strict=True):
        command = share.function and shlex.join(["kbench", "capture", "--function", share.function, "--", *script])
        lines += [line, f"  {printable(command or 'It cannot be imported, so name a function that calls it.')}"]
    return lines
