"""What the reference does at an element when its inputs move by a rounding step.

Where it jumps, the element is a near tie, and either side is right. Where it moves smoothly, the move shows how large
the element's terms are. This takes many calls of the reference, so it is done only for elements that look wrong.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kbench.numerics import nested
from kbench.numerics.compare import Expected, as_real, off_elements
from kbench.numerics.dtypes import ReferenceCall
from kbench.numerics.tolerance import Derived, representable

_MOST_PAIRS = 24
# A large result that is still this wrong after a few pairs will stay wrong.
_FEW_PAIRS = 4
_HOPELESS_SHARE = 0.02
_HOPELESS_ELEMENTS = 4096
_NEXT_TO_ZERO = 2.0**-100


@dataclass(frozen=True)
class Leeway:
    # How far the inputs move, relative to their values.
    step: float
    # Whether any answer passes that the moved inputs could have, however ill-conditioned the element is.
    backward_error: bool = False


class Suspects:
    """The elements of one output that are outside its tolerance, and what the reference's other calls gave there."""

    moves_zeros = False

    def __init__(self, output: Tensor, part: Derived) -> None:
        self.part, self._output = part, output
        self._exact = as_real(part.expected.values)
        self.index = off_elements(output, part.expected).view(-1).nonzero().view(-1)
        self._is_float = bool(part.error)
        self._given, self._right = self._at(output), self._at(self._exact)
        self._base = self._spread(part.expected.tolerance) + part.expected.relative * self._right.abs()
        self._widest = part.widest_share * (self._right.abs() + self._spread(part.widest_scale))
        self._tolerance, self._low, self._high = self._base, self._right, self._right
        self._matched = torch.zeros_like(self.index, dtype=torch.bool)
        self.tied = self._matched.clone()
        # An element that takes many values sums over several ties, and those seen are only a sample of them.
        self._between = self._matched.clone()

    def see_own(self, own: Tensor) -> None:
        """The reference's own lines are right, unless they overflow."""
        values = self._at(own if not self._is_float else representable(as_real(own), self.part.expected.dtype))
        self._matched |= (values - self._given).abs() <= self._base
        self.tied |= (values - self._right).abs() > self._base

    def see_pair(self, up: Tensor, down: Tensor, step: float, leeway: Leeway) -> None:
        """From inputs that moved by opposite amounts, so a smooth function moves by opposite amounts too."""
        first, second = (self._at(representable(as_real(each), self.part.expected.dtype)) for each in (up, down))
        if not self._is_float:
            self.tied |= (first != self._right) | (second != self._right)
            self._matched |= self.tied if leeway.backward_error else (first == self._given) | (second == self._given)
            return
        moves, move, jumps = self._moves(first, second)
        self.tied |= jumps & (move > self._base)
        for each in moves:
            reached = self._right + each * jumps
            side = torch.where(reached < self._right, self._low, self._high)
            levels = torch.stack([reached - side, reached - self._right, side - self._right])
            self._between |= (levels.abs() > self._base).all(0)
            self._low, self._high = torch.minimum(self._low, reached), torch.maximum(self._high, reached)
        terms = move.masked_fill(jumps, 0) / (4 * step)
        wider = torch.minimum(self._base + self.part.share * terms, self._widest)
        if leeway.backward_error:
            wider = self._base + self.part.share * terms + move
        self._tolerance = torch.maximum(self._tolerance, wider)

    def remaining(self) -> Tensor:
        return ~((self._given - self._nearest()).abs() <= self._tolerance)

    def expected(self) -> Expected:
        """With the nearest right value at each tie, and the tolerance that each element's terms call for."""
        expected = self.part.expected
        if not len(self.index):
            return expected
        values = expected.values.clone(memory_format=torch.contiguous_format)
        as_real(values).view(-1)[self.index] = self._nearest().to(self._exact.dtype)
        if not isinstance(expected.tolerance, Tensor):
            return replace(expected, values=values) if not _repeats_an_index(self._output, self._exact) else expected
        tolerance = expected.tolerance.clone(memory_format=torch.contiguous_format)
        wider = self._tolerance - expected.relative * self._right.abs()
        tolerance.view(-1)[self.index] = wider.to(tolerance.dtype)
        return replace(expected, values=values, tolerance=tolerance)

    def _nearest(self) -> Tensor:
        nearest = self._right
        for side in (self._low, self._high):
            nearest = side.where((self._given - side).abs() < (self._given - nearest).abs(), nearest)
        width = self._high - self._low
        within = self._given.clamp(self._low - width, self._high + width)
        within = within.where(self._between & ~self._given.isnan(), nearest)
        return self._given.where(self._matched, within)

    def _moves(self, first: Tensor, second: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
        """Both moves, the larger one's size, and where the reference jumps."""
        moves = [(each - self._right).nan_to_num(0.0, 0.0, 0.0) for each in (first, second)]
        move = torch.maximum(moves[0].abs(), moves[1].abs())
        return moves, move, (moves[0] + moves[1]).abs() > move / 2

    def _at(self, values: Tensor) -> Tensor:
        flat = as_real(values).reshape(-1).to(self.index.device)
        picked = nested.bits(flat)[self.index].view(flat.dtype)
        return picked.double() if self._is_float else picked.long()

    def _spread(self, value: Tensor | float) -> Tensor:
        whole = torch.as_tensor(value, device=self.index.device).expand_as(self._exact)
        return whole.take(self.index).double()


def examine(suspects: Sequence[Suspects], call: ReferenceCall, leeway: Leeway) -> None:
    """Call the reference until every suspect is explained, or it is plain that one will not be."""
    elements = sum(each.part.expected.values.numel() for each in suspects)
    for each, own in zip(suspects, nested.tensors(call.own()), strict=True):
        each.see_own(own)
    pairs = _pairs(call, leeway.step, any(each.moves_zeros for each in suspects))
    for count in range(_MOST_PAIRS):
        left = sum(int(each.remaining().sum()) for each in suspects)
        if not left or (count >= _FEW_PAIRS and left > max(_HOPELESS_ELEMENTS, _HOPELESS_SHARE * elements)):
            return
        step, ups, downs = next(pairs)
        for each, up, down in zip(suspects, ups, downs, strict=True):
            if up.shape == down.shape == each.part.expected.values.shape:
                each.see_pair(up, down, step, leeway)


def _pairs(
    call: ReferenceCall, least_step: float, moves_zeros: bool
) -> Iterator[tuple[float, list[Tensor], list[Tensor]]]:
    for seed in range(_MOST_PAIRS):
        step = least_step * (1 + seed % 2)
        up, down = (nested.tensors(call.exact(mover(seed, sign * step, zeros=moves_zeros))) for sign in (1, -1))
        yield step, up, down


def mover(seed: int, step: float, *, zeros: bool = False, whole: bool = False) -> Callable[[Tensor], Tensor]:
    """Each element moves up or down by one to two steps. On request, so do zeros and tensors of whole numbers."""
    generators: dict[torch.device, torch.Generator] = {}

    def moved(tensor: Tensor) -> Tensor:
        values = as_real(tensor.detach())
        # Whole numbers are often indices, labels or masks, which no rounding changes.
        if not values.is_floating_point() or (not whole and torch.equal(values, values.round())):
            return tensor
        if values.device not in generators:
            generators[values.device] = torch.Generator(values.device).manual_seed(seed)
        noise = torch.empty_like(values).uniform_(-1, 1, generator=generators[values.device])
        if zeros:
            values += noise * (values == 0) * math.copysign(_NEXT_TO_ZERO, step)
        values *= noise.add_(noise.sign()).mul_(step).add_(1)
        return tensor

    return moved


def _repeats_an_index(output: Tensor, exact: Tensor) -> bool:
    """Two tied elements may swap, but they may not both be the same one."""

    def repeats(values: Tensor) -> bool:
        return bool((values.long().sort(-1).values.diff(dim=-1) == 0).any())

    is_list = exact.dim() > 0 and exact.element_size() > 1 and math.prod(exact.shape) > 1
    return is_list and not repeats(exact) and repeats(output)
