import torch


def generate(rows=8192, cols=4096, dtype=torch.bfloat16):
    return torch.randn(rows, cols, dtype=dtype), torch.randn(cols, dtype=dtype)


def reference(x, weight):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-6)


def work(x, weight):
    return {"bytes": 2 * x.nbytes + weight.nbytes}
