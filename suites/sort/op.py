import math

import torch
from torch import Tensor


# A submission's own call of generate_input() gives only the size.
def generate(size: int, mean: int = 0, *, rng: torch.Generator) -> tuple[Tensor, ...]:
    blocks = math.isqrt(size)
    x = torch.randn(blocks, -(-size // blocks), generator=rng, device=rng.device)
    x += torch.arange(mean, mean + blocks, dtype=x.dtype, device=x.device)[:, None]
    return x.view(-1)[:size], x.new_empty(size)


def reference(x: Tensor) -> Tensor:
    # The values came from fp32, where a radix sort takes half as many passes.
    return x.float().sort().values


def tolerance(x: Tensor) -> float:
    # Sorting involves no rounding.
    return 0.0


def work(size: int, mean: int) -> dict[str, int]:
    return {"bytes": 8 * size}
