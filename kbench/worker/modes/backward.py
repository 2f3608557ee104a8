"""The backward pass of an impl, timed alone or together with its forward pass."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge

from kbench.numerics import nested
from kbench.numerics.gradients import backward, gradient_edges, with_gradients, writable
from kbench.numerics.outcome import Outcome
from kbench.problems.backward import UPSTREAM, BackwardProblem
from kbench.problems.interface import Data, ImplFunction
from kbench.records.failure import Rejected
from kbench.text import first_line
from kbench.worker.modes.forward import forward_outcome
from kbench.worker.modes.interface import Mode

_NO_DERIVATIVE = re.compile(
    r"don't support automatic differentiation|on Tensor that requires grad|derivative for .* is not implemented"
    r"|no autograd formula|implement either the backward or vjp|Inference tensors cannot be saved for backward"
)


@dataclass
class _Call:
    # As the impl gets it, without the upstream gradient.
    data: Data
    upstream: dict[str, Tensor]
    # The inputs and the parameters that get gradients.
    inputs: dict[str, Tensor]
    edges: dict[str, GradientEdge]


_Given = tuple[Outcome | None, dict[str, Tensor | None], dict[str, Tensor]]


class _Backward:
    def __init__(self, problem: BackwardProblem, kernel: ImplFunction, *, times_forward: bool) -> None:
        self._problem, self._kernel, self._times_forward = problem, kernel, times_forward
        self._source, self._parameters = problem.forward.source, problem.parameters_of(kernel)
        # Kernels write gradients over the inputs that they saved, and some do so in the forward pass already.
        self.scratch = (*problem.differentiable, UPSTREAM)
        # Whether the backward pass overwrites a result that the forward pass saved. The first call shows it.
        self._overwrites_result: bool | None = None

    def whole(self, data: Data) -> _Given:
        call = self._prepared(data)
        forward = self._forward(call)
        kept = self._kept(forward)
        given = self._backward(call, forward, kept)
        if self._overwrites_result is None:
            self._overwrites_result = not all(map(nested.same_bits, nested.tensors(kept), nested.tensors(forward)))
        return given

    def staged(self, data: Data) -> Callable[[], _Given]:
        call = self._prepared(data)
        if self._times_forward:
            return partial(self._both, call)
        forward = self._forward(call)
        return partial(self._backward, call, forward, self._kept(forward))

    def outcome(self, data: Data, given: _Given) -> Outcome:
        forward, found, inputs = given
        outcome = with_gradients(forward or Outcome(None, has_forward=False), found, inputs)
        detached: Outcome = nested.mapped(outcome, _detached)
        return detached

    def _prepared(self, data: Data) -> _Call:
        names, count = self._source.inputs, len(self._source.inputs)
        inputs = self._problem.differentiable_in(data)
        tracked = {id(each): each for each in inputs.values()}
        with torch.enable_grad():
            in_place = nested.tensors([data[names.index(name)] for name in self._source.in_place])
            for each in tracked.values():
                each.requires_grad_()
            tracked |= {id(each): writable(each) for each in in_place if id(each) in tracked}
            given = list(data[:count])
            for index in map(names.index, self._source.in_place):
                given[index] = nested.mapped(given[index], lambda each: tracked.get(id(each), each))
            inputs = {label: tracked[id(each)] for label, each in inputs.items()} | self._parameters
            # A buffer that is used again must not bring an earlier call's graph with it.
            buffers = (each.detach() for each in data[count + 1 :])
            return _Call((*given, *buffers), data[count], inputs, gradient_edges(inputs))

    def _forward(self, call: _Call) -> Outcome:
        with torch.enable_grad(), _if_differentiable():
            forward = forward_outcome(self._source, call.data, self._kernel(call.data))
        results = nested.tensors(forward.returned if self._problem.returns(call.upstream) else forward)
        if results and not any(each.requires_grad for each in results):
            raise Rejected("skipped", "is not differentiable: its result has no grad_fn. Use a torch.autograd.Function")
        return forward

    def _kept(self, forward: Outcome) -> Outcome:
        """The forward pass's results, where the backward pass cannot reach them."""
        return forward if self._overwrites_result is False else nested.mapped(forward, _copy)

    def _backward(self, call: _Call, forward: Outcome, kept: Outcome | None) -> _Given:
        with _if_differentiable():
            return kept, backward(forward, call.upstream, call.edges), call.inputs

    def _both(self, call: _Call) -> _Given:
        """A copy of the results would be timed, so only the gradients are checked if the results do not survive."""
        forward = self._forward(call)
        return self._backward(call, forward, None if self._overwrites_result else forward)


@contextlib.contextmanager
def _if_differentiable() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not _NO_DERIVATIVE.search(str(error)):
            raise
        raise Rejected("skipped", f"is not differentiable: {first_line(error)}") from None


def _detached(tensor: Tensor) -> Tensor:
    """A subclass stays as it is, to be refused."""
    return tensor.detach() if type(tensor) is Tensor else tensor


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone()


def _mode(*, times_forward: bool) -> Mode:
    caller: Any = partial(_Backward, times_forward=times_forward)
    return Mode(BackwardProblem, caller, has_untimed_part=not times_forward)


BWD, FWD_BWD = _mode(times_forward=False), _mode(times_forward=True)
