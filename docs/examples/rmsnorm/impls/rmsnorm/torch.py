"""An add, then torch's rms_norm."""

import torch.nn.functional as F


def custom_kernel(data):
    x, residual, weight, eps = data
    h = x + residual
    return F.rms_norm(h, weight.shape, weight, eps), h
