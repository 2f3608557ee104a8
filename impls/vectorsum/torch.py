"""torch.sum"""

from torch import Tensor


def custom_kernel(data: tuple[Tensor, Tensor]) -> Tensor:
    x, _ = data
    return x.sum()
