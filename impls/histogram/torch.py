"""torch.bincount"""

import torch
from torch import Tensor


def custom_kernel(data: tuple[Tensor, Tensor]) -> Tensor:
    x, out = data
    return torch.bincount(x, minlength=len(out))
