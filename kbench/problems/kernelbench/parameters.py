"""Give a solution the values of Model's parameters and buffers, by their names."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as hooks

from kbench.records.failure import Rejected
from kbench.text import listed

State = Mapping[str, Tensor]


def state_of(model: Any) -> dict[str, Tensor]:
    if not isinstance(model, nn.Module):
        return {}
    named = [*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)]
    # torch.compile wraps a module under this name.
    return {name.replace("_orig_mod.", ""): each for name, each in named if not nn.parameter.is_lazy(each)}


def trained(model: Any) -> dict[str, Tensor]:
    """A tied weight is there under its first name only."""
    named = model.named_parameters() if isinstance(model, nn.Module) else ()
    return {name: each for name, each in named if each.requires_grad and not nn.parameter.is_lazy(each)}


def counterparts(wanted: State, solution: Any) -> dict[str, Tensor]:
    """The solution's tensor for each of Model's parameters: by its name, or else by its values."""
    own = state_of(solution)
    found = {name: own[name] for name in shared_names(solution, wanted)}
    taken = set(map(id, found.values()))
    others = {name: each for name, each in trained(solution).items() if id(each) not in taken}
    for name in (name for name in wanted if name not in found):
        if equal := next((key for key, each in others.items() if torch.equal(each, wanted[name].to(each))), None):
            found[name] = others.pop(equal)
    if others and (unmatched := [name for name in wanted if name not in found]):
        cause = f"has no parameter with the name or the values of Model's {listed(unmatched)}"
        raise Rejected("skipped", f"{cause}, so the gradient of its {listed(list(others))} cannot be checked")
    # A parameter that it has left out gets no gradient.
    return {name: found[name] if name in found else each.detach() for name, each in wanted.items()}


def shared_names(model: Any, state: State) -> list[str]:
    return [name for name, each in state_of(model).items() if name in state and state[name].shape == each.shape]


def differing_names(model: Any, state: State) -> list[str]:
    own = state_of(model)
    return [name for name in shared_names(model, state) if not torch.equal(own[name], state[name].to(own[name]))]


def load_state(model: Any, state: State) -> None:
    own = state_of(model)
    for name in shared_names(model, state):
        own[name].detach().copy_(state[name])


def built_with(state: State, kind: Any, build: Callable[[], Any]) -> Any:
    """Each value is there as soon as it is assigned, since __init__ may keep a transposed or folded copy of it."""
    with _on_assignment(state, kind):
        model = build()
    load_state(model, state)
    return model


@contextlib.contextmanager
def _on_assignment(state: State, kind: Any) -> Iterator[None]:
    def assigned(owner: nn.Module, name: str, value: nn.Module | Tensor | None) -> None:
        if type(owner) is not kind or value is None:
            return
        if isinstance(value, nn.Module):
            load_state(value, {key.removeprefix(f"{name}."): state[key] for key in state if key.startswith(f"{name}.")})
        elif name in state and not nn.parameter.is_lazy(value) and state[name].shape == value.shape:
            value.detach().copy_(state[name])

    with (
        hooks.register_module_module_registration_hook(assigned),
        hooks.register_module_parameter_registration_hook(assigned),
        hooks.register_module_buffer_registration_hook(assigned),
    ):
        yield
