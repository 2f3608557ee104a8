"""No rng or buffer, a derived tolerance, a dtype, a scalar, a constant input, and three results, one in place."""

import torch

TOLERANCE_FACTOR = 2


def generate(size=16, dtype=torch.float32):
    return torch.randn(size, dtype=dtype), torch.randn(2 * size, dtype=dtype)[::2], 0.5


def reference(total, weight, step):
    total += step * weight
    return {"negated": -weight, "doubled": 2 * weight}
