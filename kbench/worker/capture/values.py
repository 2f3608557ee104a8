"""Save a tensor's values and a sample of them, and notice when they change."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import torch
from safetensors.torch import save_file
from torch import Tensor

from kbench.numerics import nested
from kbench.numerics.dtypes import FLOATS, computable
from kbench.numerics.pieces import pieces
from kbench.records.capture import StoredTensor, Values

# Which calls become cases is known only at the end, so more is saved than is kept.
_TIMES_THE_LIMIT = 4
_SAMPLE_ELEMENTS, _SAMPLES_IN_LIMIT, _LEAST_SAMPLE, _LEAST_ROWS = 1 << 18, 64, 256, 8
# A mask has two values, or three.
_FEW_VALUES = 3
_ALIGNMENT = 128
_MASKED = 1e9


@dataclass
class Store:
    folder: Path
    max_bytes: int
    _saved: dict[object, tuple[Values | None, Values | None]] = field(default_factory=dict)
    _files: int = 0
    _used: int = 0

    def add(self, tensors: Sequence[tuple[str, Tensor, int]]) -> list[StoredTensor]:
        """One call's, each with its argument and its checksum."""
        call = object()
        return [self._stored(*each, call) for each in tensors]

    def _stored(self, argument: str, tensor: Tensor, total: int, call: object) -> StoredTensor:
        values = _without_repeats(tensor)
        size, most = values.numel() * values.element_size(), self._sample_elements(values)
        sample = _sample(values, most) if values.numel() > most else values
        # Weights come with many signatures. Indices can differ and yet have the same sum.
        key = (values.data_ptr(), values.shape, values.stride(), values.dtype, total, values.dtype in FLOATS or call)
        if key not in self._saved:
            fits = size <= min(self.max_bytes, _TIMES_THE_LIMIT * self.max_bytes - self._used)
            self._used += size * fits
            whole = self._save(values) if fits or sample is values else None
            self._saved[key] = whole, None if sample is values else self._save(sample)
        return StoredTensor(
            argument,
            list(tensor.shape),
            str(tensor.dtype),
            None if tensor.is_contiguous() else list(tensor.stride()),
            int(tensor.storage_offset()) * tensor.element_size() % _ALIGNMENT // tensor.element_size(),
            _is_data(sample),
            _order(values),
            *self._saved[key],
        )

    def _sample_elements(self, values: Tensor) -> int:
        return max(_LEAST_SAMPLE, min(_SAMPLE_ELEMENTS, self.max_bytes // _SAMPLES_IN_LIMIT // values.element_size()))

    def _save(self, values: Tensor) -> Values:
        self._files += 1
        path = self.folder / f"{self._files}.safetensors"
        save_file({"values": values.to("cpu", memory_format=torch.contiguous_format, copy=True)}, path)
        return Values(path.name, path.stat().st_size)


def checksum(tensor: Tensor) -> int:
    """A kernel that is not torch's changes a tensor without counting its version up."""
    bits = nested.bits(_without_repeats(tensor))
    return sum(int(bits[piece].sum(dtype=torch.int64)) for piece in pieces(bits.shape))


def peak(tensors: Sequence[Tensor]) -> float:
    """How far out the largest value is, as a multiple of its tensor's mean magnitude."""
    ratios = [0.0]
    for values in (computable(_without_repeats(each)) for each in tensors if each.dtype in FLOATS and each.numel()):
        largest, total = (torch.linalg.vector_norm(values, order, dtype=_summed_in(values)) for order in (math.inf, 1))
        # A mask's values are no outliers.
        ratios += [float(largest / total) * values.numel()] if 0 < largest < _MASKED else []
    return max(ratios)


def _summed_in(values: Tensor) -> torch.dtype:
    return torch.promote_types(values.dtype, torch.float32)


def version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _without_repeats(tensor: Tensor) -> Tensor:
    values = tensor.detach().resolve_conj().resolve_neg()
    values = values[nested.unbroadcast(values)]
    return torch.view_as_real(values) if values.is_complex() else values


def _sample(values: Tensor, most: int) -> Tensor:
    """Whole rows, since outliers keep to their columns. The first of them has the largest value."""
    cols = values.shape[-1] if _LEAST_ROWS * values.shape[-1] <= most else 1
    rows = values.reshape(-1, cols)
    count = most // cols - 2
    picked = torch.arange(count, device=rows.device) * (len(rows) - 1) // (count - 1)
    first = picked[:1]
    if values.dtype in FLOATS:
        extremes = torch.stack(computable(rows).aminmax(dim=1)).abs().nan_to_num(0, 0).amax(0)
        first = extremes.argmax()[None]
        picked = picked[picked != first]
    elif _is_index(values):
        first = torch.stack([rows.argmax(), rows.argmin()]) // cols
    return nested.bits(rows)[torch.cat([first, picked])].view(values.dtype)


def _is_data(sample: Tensor) -> bool:
    if sample.dtype not in FLOATS:
        return False
    values = sample.cpu().double()
    return len(values.unique()) > _FEW_VALUES and not bool((values == values.round()).all())


def _is_index(values: Tensor) -> bool:
    return values.dtype in (torch.int16, torch.int32, torch.int64)


def _order(values: Tensor) -> Literal["sorted", "distinct"] | None:
    """What offsets and the targets of a scatter depend on."""
    if not _is_index(values) or values.numel() < 2:
        return None
    flat = values.flatten()
    if bool((flat[1:] >= flat[:-1]).all()):
        return "sorted"
    span = int(flat.max()) - int(flat.min())
    return "distinct" if len(flat) <= span + 1 and len(flat.unique()) == len(flat) else None
