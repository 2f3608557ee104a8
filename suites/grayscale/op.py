import torch
from torch import Tensor

ROUNDOFF = 2.0**-24


def generate(size: int, *, rng: torch.Generator) -> tuple[Tensor, ...]:
    x = torch.rand(size, size, 3, generator=rng, device=rng.device)
    return x, x.new_empty(size, size)


def reference(x: Tensor) -> Tensor:
    # In place, since each temporary of the largest case takes 2 GiB.
    red, green, blue = x.unbind(-1)
    return (0.2989 * red).add_(green, alpha=0.5870).add_(blue, alpha=0.1140)


def tolerance(x: Tensor) -> float:
    # A term is rounded at most four times: as a weight, as a product and in two sums. The terms add up to less than 1.
    # Twice that admits a rescaled form, such as whole weights and a division. TF32 is off by thousands of roundoffs.
    return 8 * ROUNDOFF


def work(size: int) -> dict[str, int]:
    return {"bytes": 16 * size**2}
