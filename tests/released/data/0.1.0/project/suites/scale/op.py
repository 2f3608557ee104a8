"""The hashes of this folder's files are frozen, so do not edit or reformat them."""

import torch
from _factor import FACTOR


def generate(size, *, rng):
    x = torch.randn(size, generator=rng, device=rng.device)  # A comment is no part of the hash.
    return x, torch.empty_like(x)


def reference(x):
    return FACTOR * x


def tolerance(x):
    return 1e-6 * x.abs()


def work(size):
    return {"bytes": 8 * size, "flops": size}
