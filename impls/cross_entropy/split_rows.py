"""Triton: short programs on pieces of rows; the logits are read once in each pass, and never stored in fp32"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

NEEDS = "triton"

IGNORED = tl.constexpr(-100)
# Logits in 16 bytes. Programs take the aligned middle of a row, and its two ends are handled apart.
UNIT = tl.constexpr(8)
# The logits that a program takes in each pass, and its warps.
FORWARD, BACKWARD = (8192, 4), (2048, 4)
MERGED_ROWS = 16


@triton.jit
def middle(row: tl.tensor, classes: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Its offset in the matrix and its length. The compiler must know both to be aligned, or it loads singly."""
    first = (row * classes + UNIT - 1) // UNIT
    return first * UNIT, tl.maximum((row + 1) * classes // UNIT - first, 0).to(tl.int32) * UNIT


@triton.jit
def ends(row: tl.tensor, classes: tl.tensor, lane: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """For 2 * UNIT lanes, the offsets of the logits outside the middle, and which lanes have one."""
    first, length = middle(row, classes)
    offsets = tl.where(lane < UNIT, first, first + length) + lane - UNIT
    return offsets, (offsets >= row * classes) & (offsets < (row + 1) * classes)


@triton.jit
def exp_below(values: tl.tensor, peak: tl.tensor) -> tl.tensor:
    """Masked logits are -inf, and a piece may hold nothing else."""
    return tl.exp(values - tl.where(peak == float("-inf"), 0.0, peak))


@triton.jit
def sum_pieces(
    logits: tl.tensor,
    target: tl.tensor,
    partials: tl.tensor,
    classes: tl.tensor,
    pieces: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    row, start = program // pieces, tl.program_id(0) % pieces * BLOCK
    if tl.load(target + row) != IGNORED:
        first, length = middle(row, classes)
        index = start + tl.arange(0, BLOCK)
        values = tl.load(logits + first + index, index < length, float("-inf")).to(tl.float32)
        peak = tl.max(values)
        tl.store(partials + 2 * program, peak)
        tl.store(partials + 2 * program + 1, tl.sum(exp_below(values, peak)))


@triton.jit
def merge_pieces(
    logits: tl.tensor,
    target: tl.tensor,
    partials: tl.tensor,
    saved: tl.tensor,
    losses: tl.tensor,
    rows: tl.tensor,
    classes: tl.tensor,
    pieces: tl.tensor,
    ROWS: tl.constexpr,
    PIECES: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    label = tl.load(target + row, row < rows, IGNORED)
    counts, piece = label != IGNORED, tl.arange(0, PIECES)[None, :]
    pairs = partials + 2 * (row * pieces + piece)
    peaks = tl.load(pairs, counts & (piece < pieces), float("-inf"))
    sums = tl.load(pairs + 1, counts & (piece < pieces), 0.0)
    offsets, inside = ends(row, classes, tl.arange(0, 2 * UNIT)[None, :])
    rest = tl.load(logits + offsets, counts & inside, float("-inf")).to(tl.float32)
    # A target that is no class gives a loss of NaN.
    chosen = tl.load(logits + row * classes + label, (label >= 0) & (label < classes), float("nan")).to(tl.float32)

    peak = tl.maximum(tl.max(peaks, 1, keep_dims=True), tl.max(rest, 1, keep_dims=True))
    total = tl.sum(sums * exp_below(peaks, peak), 1, keep_dims=True) + tl.sum(exp_below(rest, peak), 1, keep_dims=True)
    total = tl.where(counts, total, 1.0)
    # As one number, a large peak would round away the logarithm of the sum.
    tl.store(saved + 2 * row, peak, row < rows)
    tl.store(saved + 2 * row + 1, total, row < rows)
    tl.store(losses + 2 * tl.program_id(0), tl.sum(tl.where(counts, peak - chosen + tl.log(total), 0.0)))
    tl.store(losses + 2 * tl.program_id(0) + 1, tl.sum(counts.to(tl.float32)))


@triton.jit
def average(losses: tl.tensor, loss: tl.tensor, counted: tl.tensor, count: tl.tensor, COUNT: tl.constexpr) -> None:
    sums, rows = tl.zeros([COUNT], tl.float32), tl.zeros([COUNT], tl.float32)
    for first in range(0, count, COUNT):
        index = first + tl.arange(0, COUNT)
        sums += tl.load(losses + 2 * index, index < count, 0.0)
        rows += tl.load(losses + 2 * index + 1, index < count, 0.0)
    tl.store(loss, tl.sum(sums) / tl.sum(rows))
    tl.store(counted, tl.sum(rows))


@triton.jit
def store_gradient(
    logits: tl.tensor,
    gradient: tl.tensor,
    chosen: tl.tensor,
    inside: tl.tensor,
    counts: tl.tensor,
    saved: tl.tensor,
    share: tl.tensor,
) -> None:
    result = tl.zeros(inside.shape, tl.float32)
    if counts:
        values = tl.load(logits, inside, 0.0).to(tl.float32)
        probabilities = exp_below(values, tl.load(saved)) * (1 / tl.load(saved + 1))
        result = (probabilities - chosen.to(tl.float32)) * share
    tl.store(gradient, result, inside)


@triton.jit
def differentiate(
    logits: tl.tensor,
    target: tl.tensor,
    saved: tl.tensor,
    counted: tl.tensor,
    upstream: tl.tensor,
    gradient: tl.tensor,
    classes: tl.tensor,
    pieces: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    # From the last row up, since the forward pass left the last rows in L2.
    program = tl.num_programs(0) - 1 - tl.program_id(0)
    row, start = (program // pieces).to(tl.int64), program % pieces * BLOCK
    label, share = tl.load(target + row), tl.load(upstream) / tl.load(counted)
    counts, chosen = label != IGNORED, row * classes + label
    first, length = middle(row, classes)
    index = start + tl.arange(0, BLOCK)
    is_chosen = index == (chosen - first).to(tl.int32)
    pair = saved + 2 * row
    store_gradient(logits + first + index, gradient + first + index, is_chosen, index < length, counts, pair, share)
    if start == 0:
        offsets, inside = ends(row, classes, tl.arange(0, 2 * UNIT))
        store_gradient(logits + offsets, gradient + offsets, offsets == chosen, inside, counts, pair, share)


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, target: Tensor) -> Tensor:
        (rows, classes), (block, warps) = logits.shape, FORWARD
        pieces, merges = triton.cdiv(classes, block), triton.cdiv(rows, MERGED_ROWS)
        shapes: list[list[int]] = [[rows, pieces, 2], [rows, 2], [merges, 2], [], []]
        partials, saved, losses, loss, counted = (logits.new_empty(shape, dtype=torch.float32) for shape in shapes)
        sum_pieces[(rows * pieces,)](logits, target, partials, classes, pieces, block, num_warps=warps)
        sizes = (rows, classes, pieces, MERGED_ROWS, triton.next_power_of_2(pieces))
        merge_pieces[(merges,)](logits, target, partials, saved, losses, *sizes)
        average[(1,)](losses, loss, counted, merges, 512)
        ctx.save_for_backward(logits, target, saved, counted)
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        logits, *saved = ctx.saved_tensors
        (rows, classes), (block, warps) = logits.shape, BACKWARD
        pieces, gradient = triton.cdiv(classes, block), torch.empty_like(logits)
        differentiate[(rows * pieces,)](logits, *saved, upstream, gradient, classes, pieces, block, num_warps=warps)
        return gradient, None


def custom_kernel(data: tuple[Tensor, Tensor]) -> Tensor:
    loss: Tensor = CrossEntropy.apply(*(each.contiguous() for each in data))
    return loss
