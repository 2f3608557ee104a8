"""torch.mm, which is cuBLAS on a GPU"""

import torch
from torch import Tensor

# Otherwise cuBLAS may split k and add up the pieces in fp16.
torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False


def custom_kernel(data: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    a, b, out = data
    return torch.mm(a, b, out=out)
