"""Make a captured call's arguments, with the real values or with new ones like them.

`kbench capture` copies this file into each op. The op's inputs then do not change with the version of kbench.
"""

import functools
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

# Stands for the device that the op runs on.
DEVICE = object()
# Each new value is within this share of the real one.
JITTER = 0.2


@dataclass(frozen=True)
class Stored:
    """A tensor. Two equal ones in a call are one tensor."""

    file: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    stride: tuple[int, ...] | None = None
    offset: int = 0
    # Without this it keeps its values in every call, as indices, masks and weights do.
    varies: bool = True
    # The file holds only some of the rows. The first of them has the largest value.
    sampled: bool = False
    # What sampled integers have to be: "sorted" or "distinct".
    order: str | None = None


@dataclass(frozen=True)
class Instance:
    """An object, such as a module. It is made without calling its class."""

    kind: str
    attributes: dict[str, Any]


def arguments(signature: Any, rng: torch.Generator, *, real: bool = False) -> Any:
    tensor = functools.cache(lambda stored: _tensor(stored, rng, real))

    def made(value: Any) -> Any:
        if isinstance(value, Stored):
            return tensor(value)
        if isinstance(value, Instance):
            return _instance(resolve_name(value.kind), made(value.attributes))
        if isinstance(value, dict):
            return {key: made(each) for key, each in value.items()}
        if isinstance(value, tuple | list):
            return getattr(type(value), "_make", type(value))(map(made, value))
        return rng.device if value is DEVICE else value

    return made(signature)


def _instance(kind: Any, attributes: dict[str, Any]) -> Any:
    instance = kind.__new__(kind)
    if isinstance(instance, nn.Module):
        nn.Module.__init__(instance)
    for name, value in attributes.items():
        if isinstance(instance, nn.Module) and isinstance(value, Tensor | nn.Module):
            vars(instance)["_parameters" if isinstance(value, Tensor) else "_modules"][name] = value
        else:
            object.__setattr__(instance, name, value)
    return instance


@functools.cache
def _load(file: str, device: torch.device) -> Tensor:
    path = Path(__file__).with_name("inputs") / f"{file}.safetensors"
    with path.open("rb") as start:
        if start.read(23) == b"version https://git-lfs":
            raise FileNotFoundError(f"inputs/{path.name} has not been downloaded. Run `git lfs pull`")
    try:
        return load_file(path)["values"].to(device)
    except Exception as error:
        error.args = (f"inputs/{path.name}: {error}",)
        raise


def _tensor(stored: Stored, rng: torch.Generator, real: bool) -> Tensor:
    stride = stored.stride or torch.empty(stored.shape, device="meta").stride()
    span = (
        1 + sum((size - 1) * step for size, step in zip(stored.shape, stride, strict=True)) if all(stored.shape) else 0
    )
    memory = torch.zeros((stored.offset + span) * stored.dtype.itemsize, dtype=torch.uint8, device=rng.device)
    tensor = memory.view(stored.dtype).as_strided(stored.shape, stride, stored.offset)
    # A broadcast dimension has one element in memory.
    target = tensor[tuple(slice(None if step else 1) for step in stride)]
    target = torch.view_as_real(target) if target.is_complex() else target
    values = _load(stored.file, rng.device)
    if stored.sampled:
        values = _from_sample(values, target.numel(), stored, rng)
    if stored.varies and (stored.sampled or not real) and values.numel():
        values = _jittered(values, rng, stored.sampled) if values.is_floating_point() else _shuffled(values, rng)
    target.copy_(values.reshape(target.shape))
    return tensor


def _from_sample(sample: Tensor, count: int, stored: Stored, rng: torch.Generator) -> Tensor:
    if stored.order == "distinct":
        least, most = map(int, sample.aminmax())
        return least + torch.randperm(max(most - least + 1, count), generator=rng, device=rng.device)[:count]
    rows = torch.randint(1, len(sample), (count // sample.shape[1],), generator=rng, device=rng.device)
    # An outlier is as rare as it was, and is always there.
    rows[torch.randint(len(rows), (1,), generator=rng, device=rng.device)] = 0
    values = (sample.view(torch.uint8) if sample.element_size() == 1 else sample)[rows].view(sample.dtype)
    if stored.order == "sorted":
        values = values.flatten().sort().values
        values[0], values[-1] = sample.aminmax()
    return values


def _jittered(values: Tensor, rng: torch.Generator, each_alone: bool) -> Tensor:
    """Zeros, signs, infinities and outliers stay where they are, and no value grows past the largest real one."""
    wide = values.double() if values.element_size() == 8 else values.float()
    if each_alone:
        noise = torch.empty_like(wide).uniform_(-1, 1, generator=rng)
    else:
        # A random hash of the magnitude. Equal values stay equal, as the halves of a rotary table have to.
        factor, term = torch.randint(-(2**31), 2**31, (2,), generator=rng, device=rng.device, dtype=torch.int32)
        noise = (wide.abs().float().view(torch.int32) * (factor | 1) + term).to(wide.dtype).div_(2**31)
    least, most = wide.nan_to_num(0, 0, 0).aminmax()
    # A tensor that holds one value throughout would have no room to move.
    least, most = least.clamp(max=0), most.clamp(min=0)
    new = torch.where(wide.isfinite(), noise.mul_(JITTER).add_(1).mul_(wide).clamp_(least, most), wide)
    # Probabilities still add up to 1.
    are_shares = (least >= 0) & ((wide.sum(-1) - 1).abs() < 0.01).all()
    return torch.where(are_shares, new / new.sum(-1, keepdim=True), new)


def _shuffled(values: Tensor, rng: torch.Generator) -> Tensor:
    return values.flatten()[torch.randperm(values.numel(), generator=rng, device=rng.device)]
