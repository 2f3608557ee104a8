"""torch.cumsum"""

import torch
from torch import Tensor


def custom_kernel(data: tuple[Tensor, Tensor]) -> Tensor:
    x, out = data
    return torch.cumsum(x, 0, out=out)
