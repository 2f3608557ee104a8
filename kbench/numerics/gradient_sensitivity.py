"""Where a gradient has other right values than the reference's: at kinks, among ties, and where terms cancel."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kbench.numerics import nested
from kbench.numerics.dtypes import ReferenceCall
from kbench.numerics.scale import rms
from kbench.numerics.sensitivity import Suspects, mover
from kbench.numerics.tolerance import ACCUMULATOR_ROUNDOFFS, Derived, accumulator_roundoff

_SAVED_PAIRS = 2
# By how much the sum over tied elements may be off.
_TIE_SUM_SHARE = 0.1


class GradientSuspects(Suspects):
    # A derivative can jump at 0 itself, as ReLU's does.
    moves_zeros = True

    def __init__(self, output: Tensor, part: Derived) -> None:
        super().__init__(output, part)
        # The elements among which the reference splits a gradient, and whether any tie is of more than two.
        self._split, self._many_tied = torch.zeros_like(self.tied), False

    def see_saved_pair(self, up: Tensor, down: Tensor) -> None:
        """From the same inputs, with what the forward pass saved moved by opposite amounts."""
        _, move, jumps = super()._moves(self._at(up), self._at(down))
        move = move.masked_fill(jumps, 0)
        self._tolerance = torch.maximum(self._tolerance, self._base + torch.maximum(move, rms(move)))

    def _moves(self, first: Tensor, second: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
        """A reference that splits a gradient between two tied elements lies half-way, so its jumps are opposite."""
        moves, move, jumps = super()._moves(first, second)
        split = ((first == 0) | (second == 0)) & (torch.minimum(*map(torch.abs, moves)) > self._right.abs() / 2)
        self._split |= split
        self._many_tied |= bool((split & (first == second)).any())
        return moves, move, jumps | split

    def _nearest(self) -> Tensor:
        """At a kink, all between the two one-sided derivatives is a subgradient."""
        nearest = self._given.where((self._low <= self._given) & (self._given <= self._high), super()._nearest())
        if not self._many_tied:
            return nearest
        # Any of many tied elements may get the whole gradient, and few are seen to. But the sum must be right.
        given, right = (float((each * self._right.sign())[self._split].sum()) for each in (self._given, self._right))
        shares = self._given.where(self._given * self._right >= 0, self._right)
        return (shares if abs(given - right) < _TIE_SUM_SHARE * right else self._right).where(self._split, nearest)


def examine_saved(suspects: Sequence[GradientSuspects], call: ReferenceCall) -> None:
    """A gradient is often a difference of equal terms, as that of a saturated softmax is.

    The reference's formula may cancel them exactly, where another one leaves their rounding errors. Moving the saved
    tensors by a rounding step shows how large those can be.
    """
    dtypes = [each.part.expected.dtype for each in suspects if len(each.index)]
    if not dtypes:
        return
    step = max(max(torch.finfo(each).eps / 2, ACCUMULATOR_ROUNDOFFS * accumulator_roundoff(each)) for each in dtypes)
    for seed in range(_SAVED_PAIRS):
        ups, downs = (_with_saved_moved(call, seed, sign * step) for sign in (1, -1))
        for each, up, down in zip(suspects, ups, downs, strict=True):
            each.see_saved_pair(up, down)


def _with_saved_moved(call: ReferenceCall, seed: int, step: float) -> list[Tensor]:
    move = mover(seed, step, whole=True)
    with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: move(saved.clone())):
        return nested.tensors(call.exact().gradients)
