"""What a stress input is, and which of an op's input tensors may be given other values."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from kbench.numerics import nested
from kbench.numerics.dtypes import FLOATS
from kbench.numerics.scale import sample
from kbench.problems.backward import UPSTREAM
from kbench.text import listed

Transform = Callable[[Tensor], Tensor]

_RESTRICTED_NAME = re.compile(r"mask|prob|length|^p$", re.IGNORECASE)
_ROWS_LOOKED_AT = 16
_LEAST_SORTED = 8
_MOST_ALONE = 3
_STANDARD_ERRORS = 4
# With this many, zeros are padding, a triangle or a sparsity pattern.
_ZEROS_SHARE = 0.1


@dataclass(frozen=True)
class Change:
    # It follows "with", as in "with x negative".
    description: str
    # By the tensor's label.
    values: dict[str, Transform] = field(default_factory=dict)
    layouts: dict[str, Transform] = field(default_factory=dict)
    parameters: dict[str, Transform] = field(default_factory=dict)
    training: bool = True
    # Whether its tensors hold one value throughout. They may then be constant inputs, or buffers that nothing reads.
    uniform: bool = False
    # Whether the reference's answer is of use only if it is finite.
    finite: bool = True
    # The room on top of the tolerance, for values on which honest kernels may be less accurate than usual.
    times_tolerance: float = 2
    # If given, a result is wrong only if it is the answer to the inputs with these further changes.
    only_like: dict[str, Transform] = field(default_factory=dict)
    # NaN that the reference makes of other values is undefined, and any answer passes there.
    nan_is_open: bool = False


# Changes to the same end. The first for which the reference has a sound answer is used.
StressInput = Iterable[Change]


@dataclass(frozen=True)
class Usual:
    """One set of the op's own inputs, and the reference's answer to it."""

    tensors: dict[str, Tensor]
    # A sample of each output.
    answer: list[Tensor]
    parameters: dict[str, Tensor]

    @functools.cached_property
    def free(self) -> dict[str, Tensor]:
        """The tensors that look like plain data: no indices, masks, probabilities, symmetry or sorted values."""
        # Gradients are linear in the upstream gradient, so other values of it would show nothing but overflow.
        own = {label: each for label, each in self.tensors.items() if not label.startswith(UPSTREAM)}
        return {label: each for label, each in unrestricted(own).items() if not _has_structure(each)}


def applied(change: Change, seed: int, inputs: dict[str, Any]) -> dict[str, Any]:
    """On copies, since a generator may return a tensor that it keeps."""
    originals, copies = nested.labelled_by_name(inputs), nested.copied(inputs)
    tensors = nested.labelled_by_name(copies)
    for index, (label, tensor) in enumerate(tensors.items()):
        if label in change.values:
            # Its values do not depend on which other tensors change.
            torch.manual_seed(seed + index)
            values = with_values(originals[label], change.values[label])
            if not change.uniform and (values_of(tensor) == 0).float().mean() > _ZEROS_SHARE:
                nested.bits(values).masked_fill_(widened(tensor) == 0, 0)
            nested.overwrite(tensor, values)
    changed: dict[str, Any] = nested.replaced(
        copies, (change.layouts.get(label, lambda each: each)(each) for label, each in tensors.items())
    )
    return changed


def with_values(tensor: Tensor, transform: Transform) -> Tensor:
    return transform(widened(tensor)).to(tensor.dtype)


def widened(tensor: Tensor) -> Tensor:
    return tensor.detach().to(torch.float64 if tensor.element_size() == 8 else torch.float32, copy=True)


def values_of(tensor: Tensor) -> Tensor:
    return widened(sample(tensor.detach()))


def unrestricted(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The finite floating-point tensors whose names do not say that their values have a range."""
    return {
        label: each
        for label, each in tensors.items()
        if each.dtype in FLOATS and each.numel() and not _RESTRICTED_NAME.search(label)
        if values_of(each).isfinite().all()
    }


def leading(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Those with the most dimensions, which leaves out a layer's weights and biases more often than not."""
    most = max((each.dim() for each in tensors.values()), default=0)
    return {label: each for label, each in tensors.items() if each.dim() == most}


def together_or_alone(what: str, values: dict[str, Transform], **options: Any) -> Iterator[Change]:
    """One tensor may have a range, as a variance does, that the others do not."""
    alone = [{label: transform} for label, transform in values.items()][:_MOST_ALONE] if len(values) > 1 else []
    for group in filter(None, [values, *alone]):
        yield Change(f"{listed(list(group))} {what}", group, **options)


def is_like_rand(tensor: Tensor) -> bool:
    """Spread evenly from 0 up. Other positive values, such as a sigmoid's, were made positive on purpose."""
    values = values_of(tensor)
    values = values[values != 0]
    if not len(values) or values.min() < 0:
        return False
    shares, room = values / values.max(), 2 / len(values) + torch.finfo(tensor.dtype).eps / 8
    # The mean of a uniform distribution, and its mean distance from the middle, with their standard deviations.
    moments = ((shares.mean(), 1 / 2, 12**-0.5), ((shares - 0.5).abs().mean(), 1 / 4, 48**-0.5))
    return all(
        abs(float(seen) - mean) < room + _STANDARD_ERRORS * sd / len(values) ** 0.5 for seen, mean, sd in moments
    )


def _is_symmetric(tensor: Tensor) -> bool:
    if tensor.dim() < 2 or tensor.shape[-1] != tensor.shape[-2]:
        return False
    corner = widened(tensor[(0,) * (tensor.dim() - 2)][:_ROWS_LOOKED_AT, :_ROWS_LOOKED_AT])
    return torch.allclose(corner, corner.T, rtol=1e-3)


def _has_structure(tensor: Tensor) -> bool:
    values = values_of(tensor)
    if bool((values == values[0]).all() | (values == values.round()).all()):
        return True
    if _is_symmetric(tensor) or (values.min() > 0 and 0.5 < values.max() < 1 and not is_like_rand(tensor)):
        return True
    closeness = max(4 * torch.finfo(tensor.dtype).eps, 1e-4)
    for dim in {-1, min(1, tensor.dim() - 1)}:
        moved = tensor.detach().movedim(dim, -1)
        # The first few rows, without copying the rest.
        rows = widened(moved[(0,) * (moved.dim() - 2)][:_ROWS_LOOKED_AT] if moved.dim() > 1 else moved[None])
        totals = torch.stack([rows.abs().sum(-1), rows.exp().sum(-1), rows.square().sum(-1)])
        if bool(((totals - 1).abs() < closeness).all(-1).any()):
            return True
        steps = rows.diff(dim=-1)
        if steps.numel() >= _LEAST_SORTED and bool((steps >= 0).all() | (steps <= 0).all()) and bool(steps.any()):
            return True
    return False
