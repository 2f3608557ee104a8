"""Residual add and RMSNorm, fused."""

import torch


def generate(rows, cols, dtype, eps):
    x, residual = torch.randn(2, rows, cols)
    scale = 10 ** torch.empty(rows, 1).uniform_(-3, 1)  # eps matters only in quiet rows
    weight = 1 + 0.1 * torch.randn(cols)
    return (x * scale).to(dtype), (residual * scale).to(dtype), weight.to(dtype), eps


def reference(x, residual, weight, eps):
    h = x.float() + residual.float()
    y = h * torch.rsqrt(h.square().mean(-1, keepdim=True) + eps) * weight.float()
    return y.to(x.dtype), h.to(x.dtype)


def work(rows, cols, dtype):
    return {"bytes": (4 * rows + 1) * cols * dtype.itemsize}
