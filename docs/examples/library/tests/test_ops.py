import pytest
import torch
from mylib.ops import rms_norm

import kbench

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def reference(x, weight):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("cols", [1000, 4096])
def test_rms_norm(cols, dtype):
    def inputs():
        return torch.randn(8, cols, dtype=dtype, device=DEVICE), torch.randn(cols, dtype=dtype, device=DEVICE)

    kbench.check(rms_norm, reference, inputs)
