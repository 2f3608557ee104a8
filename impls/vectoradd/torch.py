"""torch.add"""

import torch
from torch import Tensor


def custom_kernel(data: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    a, b, out = data
    return torch.add(a, b, out=out)
