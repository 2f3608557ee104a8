import torch
from torch import Tensor


def generate(rows: int, cols: int, *, rng: torch.Generator) -> tuple[Tensor, Tensor, float]:
    # Rows of one size would all have the same norm, and a kernel that took another row's would pass.
    sizes = torch.empty(rows, 1, device=rng.device).uniform_(-2, 2, generator=rng).exp2_()
    x = torch.empty(rows, cols, dtype=torch.bfloat16, device=rng.device).normal_(generator=rng).mul_(sizes)
    return x, x.new_empty(cols).normal_(1, 0.25, generator=rng), 1e-5


def reference(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight.float()).to(x.dtype)


def work(rows: int, cols: int, mode: str) -> dict[str, int]:
    # The backward pass reads the input and the upstream gradient, and writes a gradient.
    matrices, vectors = {"fwd": (2, 1), "bwd": (3, 2), "fwd_bwd": (5, 3)}[mode]
    return {"bytes": 2 * cols * (matrices * rows + vectors)}
