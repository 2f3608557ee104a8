import torch

from . import _delay


def custom_kernel(data):
    x, out = data
    _delay.wait(len(x))
    return torch.mul(x, 3, out=out)
