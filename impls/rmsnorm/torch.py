"""torch.nn.functional.rms_norm"""

import torch
from torch import Tensor


def custom_kernel(data: tuple[Tensor, Tensor, float]) -> Tensor:
    x, weight, eps = data
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)
