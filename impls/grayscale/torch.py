"""torch, one channel at a time"""

import torch
from torch import Tensor


def custom_kernel(data: tuple[Tensor, Tensor]) -> Tensor:
    x, out = data
    red, green, blue = x.unbind(-1)
    return torch.mul(red, 0.2989, out=out).add_(green, alpha=0.5870).add_(blue, alpha=0.1140)
