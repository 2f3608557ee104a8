import torch


def supports_case(case):
    return case["dtype"] is torch.bfloat16


def custom_kernel(data):
    total, weight, step = data
    assert weight.stride() == (2,)
    total += step * weight
    return {"negated": -weight, "doubled": 2 * weight}
