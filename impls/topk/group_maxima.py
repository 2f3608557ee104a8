"""CUDA: one read finds the maximum of each 64 values, and a radix selection then needs only the k best groups"""

from pathlib import Path

import torch
from torch import Tensor

from kbench import load_kernel

NEEDS = "gpu"

SOURCE = Path(__file__).with_name("group_maxima.cu")
# A block of the first kernel: its threads, the values that it reads, and the maxima that it writes.
THREADS, CHUNK, GROUPS = 256, 4096, 64
SELECTING_THREADS = 512


def custom_kernel(data: tuple[Tensor, int]) -> tuple[Tensor, Tensor]:
    x, k = data[0].contiguous(), data[1]
    rows, cols = x.shape
    chunks = -(-cols // CHUNK)
    defines = {
        "ALIGNED": int(x.data_ptr() % 16 == 0 and cols % 4 == 0),
        "THREADS": SELECTING_THREADS,
        "MAXIMA": -(-chunks * GROUPS // SELECTING_THREADS),
    }
    maxima = x.new_empty(rows, chunks * GROUPS, dtype=torch.int32)
    values, indices = x.new_empty(rows, k), x.new_empty(rows, k, dtype=torch.int64)
    load_kernel(SOURCE, "find_maxima", defines).launch(rows * chunks, THREADS, x, maxima, cols, chunks)
    select = load_kernel(SOURCE, "select_largest", defines)
    select.launch(rows, SELECTING_THREADS, x, maxima, values, indices, cols, chunks * GROUPS, k)
    return values, indices
