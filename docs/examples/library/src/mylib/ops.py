import torch
import triton

from .kernels import rms_norm_rows


def rms_norm(x, weight, eps=1e-6):
    if not x.is_cuda:
        wide = x.float()
        return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight).to(x.dtype)
    x = x.contiguous()
    out, (rows, cols) = torch.empty_like(x), x.shape
    rms_norm_rows[(rows,)](x, weight.contiguous(), out, cols, eps, BLOCK=triton.next_power_of_2(cols))
    return out
