"""A checker in place of a tolerance, and no cases.toml."""

import torch


def generate(size=16):
    return torch.randn(size)


def reference(x):
    return x.topk(4).values


def check(result, expected, x):
    return None if sorted(result.tolist()) == sorted(expected.tolist()) else "other values"
