import torch
from torch import Tensor


def generate(rows: int, cols: int, k: int, values: str, *, rng: torch.Generator) -> tuple[Tensor, int]:
    x = torch.randn(rows, cols, generator=rng, device=rng.device)
    match values:
        case "tied":
            x = x.bfloat16().float()
        case "ascending" | "descending":
            x = x.sort(descending=values == "descending").values
        case "constant":
            x = x[:, :1].repeat(1, cols)
    return x, k


def reference(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    # The values came from fp32, where a radix selection takes half as many passes.
    values, indices = x.float().topk(k)
    return values.to(x.dtype), indices


def check(result: tuple[Tensor, Tensor], expected: tuple[Tensor, Tensor], x: Tensor, k: int) -> str | None:
    """Among equal values, any indices will do."""
    values, indices = result
    if not _same(values, expected[0]):
        return "the values are not the k largest in descending order"
    if ((indices < 0) | (indices >= x.shape[1])).any():
        return "an index is outside the row"
    if not _same(values, x.gather(1, indices)):
        return "an index is not that of its value"
    return "a row has an index twice" if indices.sort().values.diff().eq(0).any() else None


def _same(values: Tensor, expected: Tensor) -> bool:
    return bool(values.double().isclose(expected, rtol=0, atol=0, equal_nan=True).all())


def work(rows: int, cols: int, k: int) -> dict[str, int]:
    return {"bytes": rows * (4 * cols + 12 * k)}
