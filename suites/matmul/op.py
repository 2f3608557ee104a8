import torch
from torch import Tensor

ROUNDOFF = 2.0**-24
HALF_ROUNDOFF = 2.0**-11
SMALLEST_HALF = 2.0**-24


def generate(m: int, n: int, k: int, *, rng: torch.Generator) -> tuple[Tensor, ...]:
    a, b, out = _matrices(m, n, k, rng.device)
    return a.uniform_(generator=rng), b.uniform_(generator=rng), out


def generate_exact(m: int, n: int, k: int, *, rng: torch.Generator) -> tuple[Tensor, ...]:
    # In a long sum one product is smaller than the result's rounding, and the errors of coarser inputs cancel, so
    # random inputs show neither. Sums of signs stay among the integers up to 2048, all of which fp16 holds.
    a, b, out = _matrices(m, n, k, rng.device)
    for signs in (a, b):
        signs.random_(0, 2, generator=rng).mul_(2).sub_(1)
    # 257 needs 9 bits, which is more than bf16 and fp8 have. Each output gets one such term from either side.
    a[:, 0] *= 257
    b[1:2] *= 257
    return a, b, out


def _matrices(m: int, n: int, k: int, device: torch.device) -> list[Tensor]:
    return [torch.empty(shape, dtype=torch.float16, device=device) for shape in ((m, k), (k, n), (m, n))]


def reference(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def tolerance(a: Tensor, b: Tensor) -> Tensor:
    # The result is rounded to fp16, and so are the partial sums where cuBLAS splits k. The products are exact in fp32.
    # Tensor cores truncate their sums, so the errors of the k additions do not cancel, and each gets a whole roundoff.
    share = 2 * HALF_ROUNDOFF + len(b) * ROUNDOFF
    return (a.abs() @ b.abs()).mul_(share).add_(SMALLEST_HALF)


def work(m: int, n: int, k: int) -> dict[str, int]:
    return {"bytes": 2 * (m * k + k * n + m * n), "flops": 2 * m * n * k}
