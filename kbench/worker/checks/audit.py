"""Check the checker: answers that are known to be wrong must not pass an op's tolerance."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from kbench.devices.errors import is_out_of_memory
from kbench.errors import UserError
from kbench.numerics import nested
from kbench.numerics.compare import as_real, errors
from kbench.numerics.dtypes import is_integer
from kbench.numerics.outcome import Answer, Outcome
from kbench.numerics.tolerance import FEW_ELEMENTS
from kbench.problems.interface import Draw
from kbench.records.schema import Case, Finding, Method
from kbench.worker.case_runner import CaseRunner
from kbench.worker.loaded_impl import LoadedImpl
from kbench.worker.low_memory import NOT_AUDITED, can_make_room

# A dummy is an answer that is known to be wrong. It can pass one set of inputs by chance, as when the
# dropped element is close to 0.
_DRAWS = 8
_MOST_DRAWS = 64
_FOREIGN_DRAWS = 2
# Closer than this many units in the last place, a dummy's answer is the true one, rounded.
_ROUNDING_ULPS = 4

# A wrong value for each of the right outputs, or none at all where the dummy does not apply.
_Dummy = Callable[[CaseRunner, Draw, list[Tensor]], Sequence[Tensor]]


def _zeros(runner: CaseRunner, draw: Draw, right: list[Tensor]) -> list[Tensor]:
    return [torch.zeros_like(each) for each in right]


def _stale(runner: CaseRunner, draw: Draw, right: list[Tensor]) -> list[Tensor]:
    return _answered(runner, runner.draw(exact=draw.exact))


def _constant(runner: CaseRunner, draw: Draw, right: list[Tensor]) -> list[Tensor]:
    return [each.fill_(as_real(each).float().mean().nan_to_num().item()) for each in _stale(runner, draw, right)]


def _input(runner: CaseRunner, draw: Draw, right: list[Tensor]) -> list[Tensor]:
    return nested.tensors(draw.data)[:1] * len(right)


def _input_tail(runner: CaseRunner, draw: Draw, right: list[Tensor]) -> list[Tensor]:
    given = nested.tensors(draw.data)
    data = nested.replaced(draw.data, [*map(_without_last, given[:1]), *given[1:]])
    return _answered(runner, replace(draw, data=data))


def _output_tail(runner: CaseRunner, draw: Draw, right: list[Tensor]) -> list[Tensor]:
    return list(map(_without_last, right))


def _half(runner: CaseRunner, draw: Draw, right: list[Tensor]) -> list[Tensor]:
    count, wide = len(runner.impl.problem.source.inputs), (torch.float32, torch.float64)
    if runner.impl.problem.source.autocast or not any(each.dtype in wide for each in nested.tensors(draw.data[:count])):
        return []
    rounded = nested.mapped(draw.data[:count], lambda each: each.half().to(each.dtype) if each.dtype in wide else each)
    return _answered(runner, replace(draw, data=(*rounded, *draw.data[count:])))


DUMMIES: dict[str, _Dummy] = {
    "zeros": _zeros,
    "the answer to other inputs": _stale,
    "the input itself": _input,
    "a dropped last input element": _input_tail,
    "a dropped last output element": _output_tail,
    "half-precision inputs": _half,
}
# A foreign problem's tolerance cannot be tightened, so only what makes a pass worthless is worth saying.
_FOREIGN_DUMMIES: dict[str, _Dummy] = {"zeros": _zeros, "a constant output": _constant}


def audit(impl: LoadedImpl, case: Case) -> list[Finding]:
    own = not impl.problem.source.foreign
    # A case runner of its own: the dummies need every input to vary, whatever the method keeps constant.
    # Its inputs are none that a timed call will get, since their answers may stay in free memory.
    runner = CaseRunner(replace(impl, method=Method(), process=-1 - impl.process), case)
    try:
        with runner.device.harness_memory():
            weak = ", ".join(_passing_dummies(runner) if own else _passing_foreign_dummies(runner))
    except Exception as error:
        if not is_out_of_memory(error) or can_make_room(error, runner.device):
            raise
        return [*impl.problem.notes, NOT_AUDITED]
    message = (
        f"the op's tolerance is weak: it passes {weak}. State a tighter tolerance() or check() in its op.py."
        if own
        else f"the problem's check is weak: it passes {weak}, so passing it says little about a solution."
    )
    return [*impl.problem.notes, *([Finding("weak-op", message)] if weak else [])]


def _passing_dummies(runner: CaseRunner) -> list[str]:
    """Each output is tried alone, since a strict tolerance for one must not hide a loose one for another."""
    caught: set[tuple[str, int]] = set()
    slipped: set[tuple[str, int]] = set()
    for turn in range(_MOST_DRAWS):
        draw = runner.draw(exact=runner.has_exact_inputs and turn % 2 == 0)
        answer = runner.answer(draw)
        ideal = answer.ideal()
        assert ideal
        right = nested.tensors(ideal)
        for name, dummy in DUMMIES.items():
            undecided = [index for index in range(len(right)) if (name, index) not in caught]
            wrong = dummy(runner, draw, right) if undecided else []
            for index in undecided:
                if not wrong or not _passes(answer, ideal, [*right[:index], wrong[index], *right[index + 1 :]]):
                    caught.add((name, index))
                elif _is_off(runner, draw, wrong[index], right[index]):
                    slipped.add((name, index))
        if len(caught) == len(DUMMIES) * len(right):
            break
        # With few elements the chance of a lucky pass can be large, and draws cost little.
        wanted = _MOST_DRAWS if slipped - caught and _is_small(draw) else _DRAWS
        if turn + 1 >= wanted:
            break
    return [name for name in DUMMIES if any(name == other for other, _ in slipped - caught)]


def _is_off(runner: CaseRunner, draw: Draw, wrong: Tensor, right: Tensor) -> bool:
    return _beyond_rounding(wrong, right) and not _tied(runner, draw, wrong, right)


def _tied(runner: CaseRunner, draw: Draw, wrong: Tensor, right: Tensor) -> bool:
    """Indices that select equal values of an input are equally right, so a check that passes both is not weak."""
    problem = runner.impl.problem
    if not (problem.has_checker and is_integer(right.dtype)):
        return False
    inputs = [each for each in nested.tensors(draw.data[: len(problem.source.inputs)]) if each.layout == torch.strided]
    return any(_select_alike(values, dim, wrong, right) for values in inputs for dim in range(values.ndim))


def _select_alike(values: Tensor, dim: int, *results: Tensor) -> bool:
    selected = []
    for result in results:
        indices = result.to(values.device, torch.int64)
        if indices.ndim == values.ndim - 1:
            indices = indices.unsqueeze(dim)
        fits = indices.ndim == values.ndim and indices.movedim(dim, 0).shape[1:] == values.movedim(dim, 0).shape[1:]
        # On a GPU, an index out of range would end the process.
        if not fits or indices.min() < 0 or indices.max() >= values.shape[dim]:
            return False
        selected.append(nested.bits(values).gather(dim, indices))
    return torch.equal(*selected)


def _is_small(draw: Draw) -> bool:
    return all(each.numel() < FEW_ELEMENTS for each in nested.tensors(draw.data))


def _passing_foreign_dummies(runner: CaseRunner) -> list[str]:
    passing = list(_FOREIGN_DUMMIES)
    for _ in range(_FOREIGN_DRAWS):
        draw = runner.draw()
        answer = runner.answer(draw)
        ideal = answer.ideal()
        if ideal is None or not (right := nested.tensors(ideal)):
            return []
        passing = [name for name in passing if _passes(answer, ideal, _FOREIGN_DUMMIES[name](runner, draw, right))]
        if not passing:
            break
    return passing


def _passes(answer: Answer, ideal: Outcome, outputs: Sequence[Tensor]) -> bool:
    pairs = list(zip(outputs, nested.tensors(ideal), strict=True))
    if any(given.shape != right.shape or given.is_complex() != right.is_complex() for given, right in pairs):
        return False
    outcome = nested.replaced(ideal, (given.detach().to(right.dtype) for given, right in pairs))
    return not answer.judge(outcome, explain=False).problem


def _answered(runner: CaseRunner, draw: Draw) -> list[Tensor]:
    try:
        return nested.tensors(runner.answer(draw).ideal())
    except UserError:  # The reference refuses a dummy's inputs, as a Cholesky factorisation may.
        return []


def _beyond_rounding(wrong: Tensor, right: Tensor) -> bool:
    if right.numel() == 0:
        return False
    wrong, right = as_real(wrong.detach().to(right.device)), as_real(right)
    ulp = torch.finfo(right.dtype).eps * right.double().abs().max() if right.is_floating_point() else 0
    return bool(errors(wrong, right).max() > _ROUNDING_ULPS * ulp)


def _without_last(tensor: Tensor) -> Tensor:
    copy = tensor.detach().clone(memory_format=torch.contiguous_format)
    nested.bits(copy).view(-1)[-1:] = 0
    return copy.requires_grad_(tensor.requires_grad)
