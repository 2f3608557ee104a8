import torch
from torch import Tensor

BLOCK = 128


def generate(m: int, n: int, k: int, *, rng: torch.Generator) -> tuple[Tensor, ...]:
    def values(rows: int) -> Tensor:
        # As after quantisation, which scales each block's largest value to 448.
        wide = torch.empty(rows, k, dtype=torch.bfloat16, device=rng.device).normal_(0, 128, generator=rng)
        return wide.clamp_(-448, 448).to(torch.float8_e4m3fn)

    def scales(*shape: int) -> Tensor:
        # They differ enough for a neighbour's scale to show.
        return torch.empty(shape, device=rng.device).uniform_(-10, -8, generator=rng).exp2_()

    # cuBLAS and DeepGEMM both want the activations' scales by columns.
    a_scale, b_scale = scales(k // BLOCK, m).t(), scales(-(-n // BLOCK), k // BLOCK)
    return values(m), values(n), a_scale, b_scale, torch.empty(m, n, dtype=torch.bfloat16, device=rng.device)


def reference(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    def scaled(values: Tensor, scale: Tensor) -> Tensor:
        return (values.float().reshape(len(values), -1, BLOCK) * scale[:, :, None]).flatten(1)

    return scaled(a, a_scale).mm(scaled(b, b_scale.repeat_interleave(BLOCK, 0)[: len(b)]).t())


def work(m: int, n: int, k: int) -> dict[str, int]:
    scales = (m + -(-n // BLOCK)) * (k // BLOCK)
    return {"bytes": (m + n) * k + 4 * scales + 2 * m * n, "flops": 2 * m * n * k}
