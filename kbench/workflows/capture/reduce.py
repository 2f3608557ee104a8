"""Choose a few of many signatures to stand for the rest."""

from collections.abc import Sequence

from kbench.records.capture import ALIKE, distance
from kbench.records.results import group_by
from kbench.workflows.capture.recorded import Counted

_UNRELATED = 1e9


def reduced(examples: Sequence[Counted], most: int) -> list[Counted]:
    """Those with the most elements come first. Every family keeps a case, even if that makes more than `most`."""
    least = ALIKE * (sum(each.signatures for each in examples) > most)
    gaps = [[_gap(one, other) for other in examples] for one in examples]
    # A call's time grows with its elements, so a wrong size matters most where there are many.
    weights = [each.elements + each.calls for each in examples]
    nearest, chosen = [(_UNRELATED, -1)] * len(examples), 0
    # Greedy k-medoids: each step adds the example that brings the calls nearest to a chosen one.
    while chosen < min(most, len(examples)) or max(nearest)[1] < 0:
        gains = [
            sum(weight * max(old - gap, 0) for weight, (old, _), gap in zip(weights, nearest, row, strict=True))
            * (own[0] >= least)
            for row, own in zip(gaps, nearest, strict=True)
        ]
        if not max(gains):
            break
        best, chosen = gains.index(max(gains)), chosen + 1
        nearest = [(gap, best) if gap < old[0] else old for old, gap in zip(nearest, gaps[best], strict=True)]
    groups = group_by(range(len(examples)), lambda index: nearest[index][1]).values()
    return sorted((_merged([examples[index] for index in group]) for group in groups), key=lambda each: -each.elements)


def _gap(one: Counted, other: Counted) -> float:
    if one.example.family != other.example.family:
        return _UNRELATED
    return distance(one.example.numbers, other.example.numbers)


def _merged(group: Sequence[Counted]) -> Counted:
    """The call of about the mean size, so that its time times the calls is about their total."""
    calls, elements = sum(each.calls for each in group), sum(each.elements for each in group)
    middle = min(group, key=lambda each: (abs(each.example.elements - elements / calls), -each.calls))
    return Counted(middle.example, calls, sum(each.signatures for each in group), elements)
