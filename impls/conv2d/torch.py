"""torch's conv2d with TF32 off"""

import torch
from torch import Tensor


def custom_kernel(data: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    x, w, _ = data
    # torch lets cuDNN use TF32 unless it is told not to, and TF32 is not fp32.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return torch.conv2d(x, w)
