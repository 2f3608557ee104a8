"""cuDNN in true fp32, with its search for the fastest deterministic algorithm"""

import torch
from torch import Tensor

NEEDS = "gpu"


def custom_kernel(data: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    x, w, _ = data
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, deterministic=True, allow_tf32=False):
        return torch.conv2d(x, w)
