"""The size of a tensor's values around each element. A mask, an outlier row or a huge column leaves the rest alone."""

import math

import torch
from torch import Tensor

# The rms of a normal distribution over the geometric mean of its magnitudes.
_RMS_PER_GEOMETRIC_MEAN = 1.89
# Fewer elements than this say too little about their row or column.
_LEAST_COUNT = 8
# Values that are this many empty powers of two above the rest are a mask's, not the data's.
_GAP_BINADES = 3
_LOWEST_BINADE = -1075
_LEAST_SHARE = 0.01
_SAMPLE_ELEMENTS = 1 << 16


def local_scale(sizes: Tensor, negligible: float) -> Tensor:
    """About the rms of the values that are like each element: those of its row and column, but for a mask's."""
    counted = sizes > negligible
    counted &= sizes < _mask_limit(sample(sizes)[sample(counted)])
    return geometric_fit(sizes, counted).mul_(_RMS_PER_GEOMETRIC_MEAN)


def geometric_fit(sizes: Tensor, counted: Tensor) -> Tensor:
    """A factor for each row times one for each column, from geometric means, which a few outliers hardly move."""
    columns = sizes.shape[-1] if sizes.dim() else 1
    left_out = ~counted.reshape(-1, columns)
    logs = sizes.reshape(-1, columns).log().masked_fill_(left_out, 0)
    mean = (logs.sum() / counted.count_nonzero()).nan_to_num_(-math.inf)
    by_row = _take_means(logs.sub_(mean), left_out, 1)
    by_column = _take_means(logs, left_out, 0)
    return torch.add(by_row + mean, by_column, out=logs).exp_().reshape(sizes.shape)


def magnitudes(values: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """NaN and Inf have none."""
    return values.to(dtype, copy=True).abs_().nan_to_num_(0.0, 0.0)


def rms(values: Tensor, dim: int | None = None) -> Tensor:
    return magnitudes(values, torch.float64).square_().mean(dim, keepdim=dim is not None).sqrt()


def sample(values: Tensor) -> Tensor:
    """Evenly spaced elements, the same ones for every tensor of this shape."""
    step = values.numel() // _SAMPLE_ELEMENTS + 1
    while math.gcd(step, values.numel()) > 1:
        step += 1
    return values.reshape(-1)[::step]


def _take_means(logs: Tensor, left_out: Tensor, dim: int) -> Tensor:
    counts = logs.shape[dim] - left_out.sum(dim, keepdim=True, dtype=torch.int32)
    means = (logs.masked_fill_(left_out, 0).sum(dim, keepdim=True) / counts).masked_fill_(counts < _LEAST_COUNT, 0)
    logs -= means
    return means


def _mask_limit(sizes: Tensor) -> float:
    # Counting takes a tenth of the time that unique() takes to sort.
    everywhere = sizes.log2().floor_().sub_(_LOWEST_BINADE).long().bincount(minlength=1)
    filled = everywhere.nonzero().view(-1)
    binades, counts = torch.stack([filled + _LOWEST_BINADE, everywhere[filled]]).tolist()
    below, enough = 0, max(_LEAST_COUNT, _LEAST_SHARE * len(sizes))
    for binade, count, above in zip(binades, counts, binades[1:], strict=False):
        below += count
        if below >= enough and above - binade > _GAP_BINADES:
            return float(2.0 ** (binade + _GAP_BINADES))
    return math.inf
