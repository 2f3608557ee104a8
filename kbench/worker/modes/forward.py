"""The forward pass: a call is one call of the impl."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from kbench.numerics.outcome import Outcome
from kbench.problems.interface import Data, ImplFunction, Problem
from kbench.problems.op import OpSource
from kbench.worker.modes.interface import Mode


class _Forward:
    scratch: Collection[str] = ()

    def __init__(self, problem: Problem, kernel: ImplFunction) -> None:
        self._source, self._kernel = problem.source, kernel

    def whole(self, data: Data) -> Any:
        return self._kernel(data)

    def staged(self, data: Data) -> Callable[[], Any]:
        return partial(self._kernel, data)

    def outcome(self, data: Data, given: Any) -> Outcome:
        return forward_outcome(self._source, data, given)


def forward_outcome(source: OpSource, data: Data, returned: Any) -> Outcome:
    # A foreign problem does not say which inputs are results, and judges the returned value alone.
    names = () if source.foreign else source.in_place
    return Outcome(returned, {name: data[source.inputs.index(name)] for name in names})


FWD = Mode(lambda problem: problem, _Forward)
