import math

import torch
from torch import Tensor

ROUNDOFF = 2.0**-24
# The exact inputs hold integers, so a wrong sum is off by 1 or more. A quarter lets mean(x) * n pass.
EXACT_TOLERANCE = 0.25


def generate(size: int, *, rng: torch.Generator) -> tuple[Tensor, ...]:
    scale, offset = torch.rand(2, generator=rng, device=rng.device)
    x = torch.randn(size, generator=rng, device=rng.device)
    return x.mul_(0.1 + 9.9 * scale).add_(200 * offset - 100), torch.empty(1, device=rng.device)


def generate_exact(size: int, *, rng: torch.Generator) -> tuple[Tensor, ...]:
    # In a large sum one element is smaller than the rounding that honest kernels make, so random inputs cannot
    # show that it was lost. Here every partial sum is an integer below 2^24, which fp32 adds exactly in any order.
    x = torch.empty(size, device=rng.device).random_(0, 2, generator=rng).mul_(2).sub_(1)
    # Both ends are positive, so that a dropped head or tail cannot cancel. 4097 and 4098 need 12 or 13 bits,
    # and fp16, bf16 and TF32 all round them down.
    for end in (x[:64], x[-64:]):
        end.random_(4097, 4099, generator=rng)
    return x, torch.empty(1, device=rng.device)


def reference(x: Tensor) -> Tensor:
    return x.sum()


def tolerance(x: Tensor) -> Tensor:
    # Each fp32 addition is off by at most one roundoff of the sum of magnitudes, and n such errors add up like a
    # random walk. Four deviations admit any order of addition, fp32 atomics from 50,000 blocks included.
    limit: Tensor = 4 * math.sqrt(len(x)) * ROUNDOFF * torch.linalg.vector_norm(x, 1)
    return limit


def work(size: int) -> dict[str, int]:
    return {"bytes": 4 * size + 4}
