import torch


def generate(size, *, rng):
    """The inputs and then the output buffer, whose dtype an impl must return."""
    x = torch.randn(size, generator=rng, device=rng.device)
    return x, torch.empty_like(x)


def reference(x):
    """Floating-point inputs arrive as float64."""
    return 2 * x


def tolerance(x):
    """The absolute error allowed: a number, or a tensor of the result's shape."""
    return 2**-23 * x.abs()


def work(size):
    """Optional. The least bytes to move, and optionally "flops"."""
    return {"bytes": 8 * size}
