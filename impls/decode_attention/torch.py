"""Gather each sequence's pages, then scaled_dot_product_attention with a mask"""

import torch
from torch import Tensor


def custom_kernel(data: tuple[Tensor, ...]) -> Tensor:
    q, k_cache, v_cache, block_table, lengths = data
    page = k_cache.shape[1]
    positions = torch.arange(block_table.shape[1] * page, device=q.device)
    # A mask would not hide a NaN in an unused slot, so the first key stands in for those.
    used = positions < lengths[:, None]
    positions = positions * used
    slots = block_table.gather(1, positions // page) * page + positions % page
    keys, values = (cache.flatten(0, 1)[slots].transpose(1, 2) for cache in (k_cache, v_cache))
    # As the queries of one head, a group reads its keys once. Each of torch's fused kernels takes that with a mask.
    # cuDNN's gives wrong results for queries that are not aligned.
    grouped = (q.clone() if q.data_ptr() % 16 else q).unflatten(1, (keys.shape[1], -1))
    return torch.nn.functional.scaled_dot_product_attention(grouped, keys, values, used[:, None, None]).flatten(1, 2)
