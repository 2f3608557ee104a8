"""torch._scaled_mm on Hopper, and elsewhere a product of the scaled values in fp32"""

import torch
from torch import Tensor
from torch.nn.functional import pad

BLOCK = 128


def _padded(values: Tensor, rows: int, cols: int) -> Tensor:
    if rows or cols or values.data_ptr() % 16:
        return pad(values.view(torch.uint8), (0, cols, 0, rows)).contiguous().view(values.dtype)
    return values.contiguous()


def custom_kernel(data: tuple[Tensor, ...]) -> Tensor:
    a, b, a_scale, b_scale, out = data
    if not (a.is_cuda and torch.cuda.get_device_capability()[0] == 9):
        by_row = b_scale.repeat_interleave(BLOCK, 0)[: len(b)]
        a, b = (each.float() * scale.repeat_interleave(BLOCK, 1) for each, scale in ((a, a_scale), (b, by_row)))
        return out.copy_(a @ b.t())
    # cuBLAS takes rows and blocks only in fours, and everything only from aligned addresses.
    rows, blocks = -len(a) % 4, -b_scale.shape[1] % 4
    a, b = _padded(a, rows, blocks * BLOCK), _padded(b, 0, blocks * BLOCK)
    by_column, b_scale = a_scale.t(), b_scale.contiguous()
    if rows or blocks or a_scale.data_ptr() % 16 or b_scale.data_ptr() % 16:
        by_column, b_scale = pad(by_column, (0, rows, 0, blocks)), pad(b_scale, (0, blocks))
    return torch._scaled_mm(a, b.t(), by_column.contiguous().t(), b_scale.t(), out_dtype=out.dtype)[: len(out)]
