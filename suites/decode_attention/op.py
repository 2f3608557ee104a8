import torch
from torch import Tensor


def generate(
    batch: int, length: int, ragged: bool, kv_heads: int, group: int, dim: int, page: int, *, rng: torch.Generator
) -> tuple[Tensor, ...]:
    def normal(*shape: int) -> Tensor:
        return torch.empty(shape, dtype=torch.bfloat16, device=rng.device).normal_(generator=rng)

    def shuffled(count: int) -> Tensor:
        return torch.randperm(count, generator=rng, device=rng.device, dtype=torch.int32)

    width = -(-length // page)
    # With unit queries a long sequence's weights would be nearly equal, and any mix of its values near 0.
    q = normal(batch, kv_heads * group, dim).mul_(2)
    k_cache, v_cache = (normal(batch * width, page, kv_heads, dim) for _ in "kv")
    lengths = torch.tensor(_lengths(batch, length, ragged), dtype=torch.int32, device=rng.device)
    return q, k_cache, v_cache, shuffled(batch * width).view(batch, width), lengths[shuffled(batch)]


def _lengths(batch: int, length: int, ragged: bool) -> list[int]:
    """They are the same on every call, so that each call has the same work."""
    return [-(-length * (index + 1) // batch) if ragged else length for index in range(batch)]


def reference(q: Tensor, k_cache: Tensor, v_cache: Tensor, block_table: Tensor, lengths: Tensor) -> Tensor:
    keys, values = (cache[block_table].flatten(1, 2).float() for cache in (k_cache, v_cache))
    unused = torch.arange(keys.shape[1], device=q.device) >= lengths[:, None]
    scores = q.float().unflatten(1, (keys.shape[2], -1)) @ keys.permute(0, 2, 3, 1) * q.shape[-1] ** -0.5
    # Tensor cores take the weights in the values' dtype.
    weights = scores.masked_fill(unused[:, None, None], -torch.inf).softmax(-1).to(q.dtype).float()
    # A weight of 0 would not hide a NaN in an unused slot.
    mixed: Tensor = weights @ values.masked_fill_(unused[:, :, None, None], 0).transpose(1, 2)
    return mixed.flatten(1, 2).to(q.dtype)


def work(batch: int, length: int, ragged: bool, kv_heads: int, group: int, dim: int) -> dict[str, int]:
    tokens = sum(_lengths(batch, length, ragged))
    return {"bytes": 4 * kv_heads * dim * (tokens + batch * group), "flops": 4 * tokens * kv_heads * group * dim}
