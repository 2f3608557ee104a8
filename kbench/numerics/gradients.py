"""Gradients by autograd, taken in the same way for a reference and for an impl."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from kbench.numerics.outcome import Outcome
from kbench.numerics.reference import outputs


class _Writable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, leaf: Tensor) -> Tensor:
        return leaf.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return gradients


def can_have_gradient(tensor: Tensor) -> bool:
    """autograd cannot compute in fp8."""
    return (tensor.is_floating_point() or tensor.is_complex()) and tensor.element_size() > 1


def writable(tensor: Tensor) -> Tensor:
    """The same memory with a gradient. Unlike a leaf it may be changed in place, as a layer's input may."""
    alias: Tensor = _Writable.apply(tensor.detach().requires_grad_())
    return alias


def gradient_edges(tensors: Mapping[str, Tensor]) -> dict[str, GradientEdge]:
    """To be taken before the forward pass, which may change a tensor in place."""
    return {name: get_gradient_edge(each) for name, each in tensors.items() if each.requires_grad}


def backward(
    forward: Outcome, upstream: Mapping[str, Tensor], edges: Mapping[str, GradientEdge]
) -> dict[str, Tensor | None]:
    """`upstream` is by the names of the outputs. One of a wrong size is left to the check of the forward pass."""
    pairs = [
        (get_gradient_edge(each), _like(each, upstream[name]))
        for name, each in outputs(forward).items()
        if each.requires_grad and name in upstream and each.numel() == upstream[name].numel()
    ]
    if not (pairs and edges):
        return {}
    roots, gradients = zip(*pairs, strict=True)
    # On autograd's own thread the memory pool and CUDA's last error would be that thread's. And with edges in place of
    # tensors, a torch function mode stays in force during the backward pass.
    with torch.autograd.set_multithreading_enabled(False):
        found = torch.autograd.grad(roots, list(edges.values()), gradients, allow_unused=True)
    return dict(zip(edges, found, strict=True))


def with_gradients(forward: Outcome, found: Mapping[str, Tensor | None], inputs: Mapping[str, Tensor]) -> Outcome:
    """A gradient that autograd did not give stands for zeros."""
    missing = tuple(name for name in inputs if found.get(name) is None)
    gradients: dict[str, Any] = {
        name: torch.zeros_like(each) if name in missing else found[name] for name, each in inputs.items()
    }
    return replace(forward, gradients=gradients, missing=missing)


def _like(output: Tensor, gradient: Tensor) -> Tensor:
    if (gradient.shape, gradient.dtype) == (output.shape, output.dtype):
        return gradient
    return gradient.reshape(output.shape).to(output.dtype)
