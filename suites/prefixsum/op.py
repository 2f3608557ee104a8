import torch
from torch import Tensor

ROUNDOFF = 2.0**-24


def generate(size: int, *, rng: torch.Generator) -> tuple[Tensor, ...]:
    x = torch.randn(size, generator=rng, device=rng.device)
    return x, torch.empty_like(x)


def generate_exact(size: int, *, rng: torch.Generator) -> tuple[Tensor, ...]:
    # Far into a long scan one element is smaller than the rounding that honest kernels make. Here the sum of any
    # stretch is an integer below 2^24, which fp32 adds exactly in any order.
    x = torch.empty(size, device=rng.device).random_(0, 2, generator=rng).mul_(2).sub_(1)
    # 4097 and 4098 need 12 or 13 bits, and fp16, bf16 and TF32 all round them down.
    for end in (x[:64], x[-64:]):
        end.random_(4097, 4099, generator=rng)
    return x, torch.empty_like(x)


def reference(x: Tensor) -> Tensor:
    return x.cumsum(0)


def tolerance(x: Tensor) -> Tensor:
    # Adding one by one is the worst order. Output i then has i roundings of sums near sqrt(i), which add up like a
    # random walk to about i / 3 roundoffs; 8 i covers a walk that strays far. The first outputs get 64 places' worth
    # more, for kernels that find them by subtracting from a block's total.
    return torch.arange(64, 64 + len(x), dtype=x.dtype, device=x.device).mul_(8 * ROUNDOFF)


def work(size: int) -> dict[str, int]:
    return {"bytes": 8 * size}
