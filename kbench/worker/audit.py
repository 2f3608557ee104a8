"""Check the checker: answers that are known to be wrong must not pass an op's tolerance."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from kbench.records.schema import Case, Finding, Method
from kbench.worker.bench import Bench, Draw
from kbench.worker.definition import Answer
from kbench.worker.judge import errors, judge
from kbench.worker.rig import Rig

# A dummy can pass one set of inputs by chance, as when the dropped element is close to 0.
_DRAWS = 8
# Closer than this many units in the last place, a dummy's answer is the true one, rounded.
_ROUNDING_ULPS = 4

_Dummy = Callable[[Bench, Draw, Answer], Tensor | None]


def _zeros(bench: Bench, draw: Draw, answer: Answer) -> Tensor:
    return torch.zeros_like(answer.values)


def _stale(bench: Bench, draw: Draw, answer: Answer) -> Tensor:
    return bench.answer(bench.draw(exact=draw.exact)).values


def _input(bench: Bench, draw: Draw, answer: Answer) -> Tensor | None:
    return draw.data[0] if draw.data[0].shape == answer.values.shape else None


def _input_tail(bench: Bench, draw: Draw, answer: Answer) -> Tensor:
    return bench.answer(Draw((_without_last(draw.data[0]), *draw.data[1:]), draw.exact)).values


def _output_tail(bench: Bench, draw: Draw, answer: Answer) -> Tensor:
    return _without_last(answer.values)


def _half(bench: Bench, draw: Draw, answer: Answer) -> Tensor | None:
    if not any(item.dtype in (torch.float32, torch.float64) for item in draw.data[:-1]):
        return None
    rounded = (item.half().to(item.dtype) if item.is_floating_point() else item for item in draw.data[:-1])
    return bench.answer(Draw((*rounded, draw.data[-1]), draw.exact)).values


DUMMIES: dict[str, _Dummy] = {
    "zeros": _zeros,
    "the answer to other inputs": _stale,
    "the input itself": _input,
    "a dropped last input element": _input_tail,
    "a dropped last output element": _output_tail,
    "half-precision inputs": _half,
}


def audit(rig: Rig, case: Case) -> list[Finding]:
    # A bench of its own: the dummies need every input to vary, whatever the method keeps constant.
    bench = Bench(replace(rig, method=Method()), case)
    undecided, slipped = dict(DUMMIES), set()
    for index in range(_DRAWS):
        draw = bench.draw(exact=bench.has_exact_inputs and index % 2 == 0)
        answer = bench.answer(draw)
        for name, dummy in list(undecided.items()):
            with bench.device.own_memory():
                values = dummy(bench, draw, answer)
                if values is None or judge(values.to(answer.dtype), answer, explain=False).problem:
                    del undecided[name]
                elif _beyond_rounding(values, answer):
                    slipped.add(name)
        if not undecided:
            break
    weak = [name for name in undecided if name in slipped]
    message = f"the op's tolerance is weak: it passes {', '.join(weak)}. Tighten tolerance() in its op.py."
    return [Finding("weak-op", message)] if weak else []


def _beyond_rounding(values: Tensor, answer: Answer) -> bool:
    if answer.values.numel() == 0:
        return False
    ulp = torch.finfo(answer.dtype).eps * answer.values.abs().max() if answer.dtype.is_floating_point else 0
    return bool(errors(values, answer.values).max() > _ROUNDING_ULPS * ulp)


def _without_last(tensor: Tensor) -> Tensor:
    copy = tensor.clone(memory_format=torch.contiguous_format)
    copy.view(-1)[-1:] = 0
    return copy
