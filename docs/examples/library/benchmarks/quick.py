import torch
from mylib.ops import rms_norm

import kbench

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
ROWS = 8192 if torch.cuda.is_available() else 8


def plain(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def inputs():
    return torch.randn(ROWS, 4096), torch.randn(4096)


print(kbench.bench({"torch": plain, "mylib": rms_norm}, inputs, reference=plain))
