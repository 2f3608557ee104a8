"""torch.nn.functional.cross_entropy, on the logits in fp32"""

import torch
from torch import Tensor


def custom_kernel(data: tuple[Tensor, Tensor]) -> Tensor:
    logits, target = data
    return torch.nn.functional.cross_entropy(logits.float(), target)
