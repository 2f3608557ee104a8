"""torch.sort, which also finds each value's index"""

import torch
from torch import Tensor


def custom_kernel(data: tuple[Tensor, Tensor]) -> Tensor:
    x, _ = data
    return torch.sort(x).values
