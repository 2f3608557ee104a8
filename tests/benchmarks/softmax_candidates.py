"""A KernelBench-style softmax of 128 MiB, and any number of Triton solutions that each need a build of their own."""

import secrets

PROBLEM = """\
import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return torch.softmax(x, dim=1)


def get_inputs():
    return [torch.randn(4096, 8192)]


def get_init_inputs():
    return []
"""

_SOLUTION = """\
import torch
import triton
import triton.language as tl
from torch import nn

{decorator}
@triton.jit
def softmax_{tag}(x, y, columns, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    start = tl.program_id(0).to(tl.int64) * columns
    row = tl.load(x + start + at, at < columns, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(y + start + at, powers / tl.sum(powers, 0), at < columns)


class ModelNew(nn.Module):
    def forward(self, x):
        x = x.contiguous()
        y, (rows, columns) = torch.empty_like(x), x.shape
        softmax_{tag}[(rows,)](x, y, columns, BLOCK=triton.next_power_of_2(columns){options})
        return y
"""
_WARPS = (2, 4, 8, 16, 32)


def solution(number, *, autotuned=False):
    tag = f"{number}_{secrets.token_hex(4)}"
    if autotuned:
        decorator = f"@triton.autotune([triton.Config({{}}, num_warps=each) for each in {_WARPS}], key=['columns'])"
        return _SOLUTION.format(tag=tag, decorator=decorator, options="")
    return _SOLUTION.format(tag=tag, decorator="", options=f", num_warps={_WARPS[number % len(_WARPS)]}")


def write(folder, count, *, autotuned=False):
    """Gives the problem's file and the folder of solutions."""
    (solutions := folder / "solutions").mkdir(parents=True)
    (folder / "softmax.py").write_text(PROBLEM)
    for number in range(count):
        (solutions / f"s{number:03}.py").write_text(solution(number, autotuned=autotuned))
    return folder / "softmax.py", solutions
