import torch
from torch import Tensor

BINS = 256


def generate(size: int, contention: int, *, rng: torch.Generator) -> tuple[Tensor, ...]:
    def draw(count: int, below: int) -> Tensor:
        return torch.randint(below, (count,), dtype=torch.uint8, generator=rng, device=rng.device)

    x = torch.where(draw(size, 100) < contention, draw(1, BINS), draw(size, BINS))
    return x, torch.empty(BINS, dtype=torch.int64, device=rng.device)


def reference(x: Tensor) -> Tensor:
    return torch.bincount(x, minlength=BINS)


def tolerance(x: Tensor) -> float:
    # Counting involves no rounding.
    return 0.0


def work(size: int, contention: int) -> dict[str, int]:
    return {"bytes": size + 8 * BINS}
