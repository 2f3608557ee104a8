"""Random inputs as the two harnesses draw them. SOL-ExecBench shapes some of them by their names."""

import math
import re
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kbench.problems.sol.definition import TensorSpec

_FP4_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)

_NORM = r"(norm|.*_norm|.*norm\d*)"
_MASKS = ("x_mask", "text_mask", "aspect_ratio_mask", "drop_mask", "attention_mask")
_BINARY = ("binary", "{0, 1}", "0 or 1", "1.0 for valid", "0.0 for masked")
_POSITIVE = r"(.*_)?(r?std|var)\d*|variance\d*|.*_variance"
_DECAYS = {"A": (-1.0, -0.001), "A_log": (-5.0, -1.0), "A_cumsum": (-0.1, 0.0), "g": (-5.0, 0.0)}
_SOFTMAX = ("attn_weights", "attention_weights", "routing_weights")
_WEIGHT = r"(weight|.*_(weights?|projs?|weight_matrix))\d*"


def torch_dtype(spec: TensorSpec) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, "float4_e2m1fn_x2" if spec.dtype == "float4_e2m1" else spec.dtype)
    return dtype


def is_fp4(dtype: torch.dtype) -> bool:
    return str(dtype).startswith("torch.float4")


def random_input(name: str, spec: TensorSpec, shape: tuple[int, ...], rng: torch.Generator, *, by_name: bool) -> Any:
    dtype = torch_dtype(spec)
    if spec.shape is None:
        return _plain(spec, (), rng).item()
    is_wide_float = dtype.is_floating_point and dtype.itemsize > 1
    named = _by_name(name, spec, shape, rng) if by_name and is_wide_float else None
    return _plain(spec, shape, rng) if named is None else named


def _plain(spec: TensorSpec, shape: tuple[int, ...], rng: torch.Generator) -> Tensor:
    dtype = torch_dtype(spec)
    if not dtype.is_floating_point:
        low, high = {torch.bool: (0, 2), torch.int8: (-128, 128)}.get(dtype, (-1024, 1024))
        return torch.randint(low, high, shape, dtype=dtype, generator=rng, device=rng.device)
    if dtype.itemsize > 1:
        return torch.randn(shape, dtype=dtype, generator=rng, device=rng.device)
    values = torch.randn(shape, dtype=torch.float32, generator=rng, device=rng.device)
    return _packed_fp4(values) if is_fp4(dtype) else values.clamp_(-2, 2).to(dtype)


def _packed_fp4(values: Tensor) -> Tensor:
    """Two for each byte, the low half first. torch cannot convert to it."""
    magnitudes = torch.tensor(_FP4_MAGNITUDES, device=values.device)
    codes = torch.bucketize(values.abs(), (magnitudes[:-1] + magnitudes[1:]) / 2, out_int32=True) + 8 * (values < 0)
    return (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8).view(torch.float4_e2m1fn_x2)


def _by_name(name: str, spec: TensorSpec, shape: tuple[int, ...], rng: torch.Generator) -> Tensor | None:
    """The first rule that fits counts."""
    dtype, said = torch_dtype(spec), (spec.description or "").lower()
    full = partial(torch.full, shape, dtype=dtype, device=rng.device)
    normal = partial(torch.randn, shape, generator=rng, device=rng.device)
    if re.fullmatch(f"{_NORM}_(weight|bias)", name):
        return full(float(name.endswith("weight")))
    is_causal = name in ("attention_mask", "causal_mask") or ("attention mask" in said and "causal" in said)
    if is_causal and len(shape) > 1 and shape[-1] == shape[-2]:
        return full(torch.finfo(dtype).min).triu_(1)
    if name in _MASKS or (name.endswith("_mask") and any(words in said for words in _BINARY)):
        return full(0).random_(2, generator=rng)
    if re.fullmatch(r"(cos|sin)(_cached)?|rope_(cos|sin)", name):
        angles = normal(dtype=torch.float32).clamp_(-math.pi, math.pi)
        return (angles.cos_() if "cos" in name else angles.sin_()).to(dtype)
    if re.fullmatch(_POSITIVE, name):
        return normal(dtype=dtype).abs_().add_(0.1)
    if name in _DECAYS:
        values = full(0).uniform_(*_DECAYS[name], generator=rng)
        return values.cumsum(-1) if name == "A_cumsum" else values
    if name in _SOFTMAX or ("softmax" in said and "output" in said):
        return normal(dtype=torch.float32).softmax(-1).to(dtype)
    if len(shape) > 1 and re.fullmatch(_WEIGHT, name):
        return normal(dtype=dtype).div_(math.sqrt(shape[-1]))
    return None
