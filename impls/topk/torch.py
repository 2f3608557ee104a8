"""torch.topk"""

from torch import Tensor


def custom_kernel(data: tuple[Tensor, int]) -> tuple[Tensor, Tensor]:
    x, k = data
    values, indices = x.topk(k)
    return values, indices
