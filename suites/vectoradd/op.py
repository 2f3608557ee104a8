import torch
from torch import Tensor

HALF_ROUNDOFF = 2.0**-11


def generate(size: int, *, rng: torch.Generator) -> tuple[Tensor, ...]:
    a, b = (torch.randn(size, size, dtype=torch.float16, generator=rng, device=rng.device) for _ in range(2))
    return a, b, torch.empty_like(a)


def reference(a: Tensor, b: Tensor) -> Tensor:
    return a + b


def tolerance(a: Tensor, b: Tensor) -> Tensor:
    # One rounding to the nearest fp16. A detour through fp32 gives the same bits, and a subnormal sum is exact.
    return (a + b).abs_().mul_(HALF_ROUNDOFF)


def work(size: int) -> dict[str, int]:
    return {"bytes": 6 * size**2}
