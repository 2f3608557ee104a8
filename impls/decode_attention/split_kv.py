"""CUDA: one launch that splits long sequences, with keys and values loaded straight into the tensor cores' operands"""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kbench import load_kernel

NEEDS = "sm_80+"

SOURCE = Path(__file__).with_name("split_kv.cu")
# The keys that a warp takes at once.
STEP = 16


class Plan(NamedTuple):
    warps: int
    resident: int  # blocks on an SM
    cluster: int  # blocks that take a chunk together
    chunk: int  # keys


_counters: dict[tuple[torch.cuda.Stream, int], Tensor] = {}


def _cdiv(count: int, unit: int) -> int:
    return -(-count // unit)


def _tickets(count: int) -> Tensor:
    """The kernel leaves them at 0. Calls on different streams can overlap, so each stream has its own."""
    stream, size = torch.cuda.current_stream(), 1 << count.bit_length()
    if (tickets := _counters.get((stream, size))) is None:
        tickets = torch.zeros(size, dtype=torch.int32, device=stream.device)
        # Zeros that are captured exist only once their own graph runs.
        if not (tickets.is_cuda and torch.cuda.is_current_stream_capturing()):
            _counters[stream, size] = tickets
    return tickets


def _aligned(tensor: Tensor) -> Tensor:
    return tensor.contiguous() if tensor.data_ptr() % 16 == 0 else tensor.clone(memory_format=torch.contiguous_format)


def choose_plan(longest: int, owners: int, sm_warps: int, sms: int, clusters: bool) -> Plan:
    """Only the GPU knows the lengths, so this is for the longest that the block table has room for.

    An owner is the heads of one sequence that a block takes. The registers of an SM hold `sm_warps` warps.
    """

    def steps(warps: int, blocks: int) -> int:
        return _cdiv(longest, STEP * warps * blocks)

    # A short call is mostly its start and its merge, so it gets one block on each SM and few results to merge.
    each = sms // owners
    if each >= 2 and steps(8, each) <= 8:
        cluster = 2 if clusters and _cdiv(longest, STEP * 8 * steps(8, each)) == 2 else 1
        return Plan(8, 1, cluster, STEP * 8 * steps(8, each) * cluster)
    if each >= 2 and steps(sm_warps, each) <= 32:
        return Plan(sm_warps, 1, 1, STEP * sm_warps * steps(sm_warps, each))
    # Many short blocks even out ragged lengths, and their last wave hardly matters. But one block must merge them.
    one_wave = steps(4, max(sm_warps // 4 * sms // owners, 1))
    return Plan(4, sm_warps // 4, 1, STEP * 4 * min(one_wave, max(8, steps(4, 32))))


def custom_kernel(data: tuple[Tensor, ...]) -> Tensor:
    q, k_cache, v_cache = map(_aligned, data[:3])
    block_table, lengths = (each.contiguous() for each in data[3:])
    (batch, width), (_, page, kv_heads, dim) = block_table.shape, k_cache.shape
    group = q.shape[1] // kv_heads
    per_group = _cdiv(group, 16 if dim <= 128 else 8)
    heads, owners = _cdiv(group, per_group), batch * kv_heads * per_group
    gpu: Any = torch.cuda.get_device_properties()
    sm_warps = 12 if dim <= 128 and heads <= 8 else 8
    warps, resident, cluster, chunk = choose_plan(
        width * page, owners, sm_warps, gpu.multi_processor_count, gpu.major == 9
    )
    # A partial result is a row of floats for each head.
    chunks, partial = _cdiv(width * page, chunk), heads * (dim + 4)
    out, partials = torch.empty_like(q), q.new_empty(owners * chunks * partial, dtype=torch.float32)
    defines = {"DIM": dim, "PAGE": page, "HEADS": heads, "WARPS": warps, "RESIDENT": resident, "CLUSTER": cluster}
    tensors = (q, k_cache, v_cache, block_table, lengths, out, partials, _tickets(owners))
    blocks, shared_bytes = owners * chunks * cluster, 4 * cluster * warps * partial + 16
    load_kernel(SOURCE, "attend", defines).launch(
        blocks, 32 * warps, *tensors, kv_heads, group, width, chunk, chunks, shared_bytes=shared_bytes
    )
    return out
