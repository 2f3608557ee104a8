"""What a worker needs of a problem, whichever format it is written in."""

import random
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy
import torch
from torch import Tensor

from kbench.devices.interface import Device
from kbench.numerics.dtypes import ReferenceCall
from kbench.numerics.nested import Moves
from kbench.numerics.outcome import Answer, Outcome
from kbench.problems.op import OpSource
from kbench.records.failure import Rejected
from kbench.records.schema import Case, Finding

# One element for each of the op's inputs, and then its output buffers, if it has any.
Data = tuple[Any, ...]
ImplFunction = Callable[[Data], Any]
Generate = Callable[[Case, torch.Generator], Data]
# What `eager` and `compile` make of a reference function or module.
Wrap = Callable[[Callable[..., Any]], Callable[..., Any]]


@dataclass(frozen=True)
class Draw:
    """A set of inputs that the impl never sees; it gets copies. Its output buffers may be meta tensors."""

    data: Data
    case: Case
    seed: int
    exact: bool = False
    # Where the inputs go for the reference, if they are kept on the host for lack of memory.
    moves: Moves = field(default_factory=dict)


class Work(NamedTuple):
    size_bytes: int | None = None
    flops: int | None = None
    # It depends on the inputs' values, and these figures are a usual call's.
    varies: bool = False


class Parameters(Protocol):
    """The parameters and buffers of a reference that is a module."""

    def shared(self) -> dict[str, Tensor]:
        """Those that the impl can be given other values of."""

    def trained(self) -> dict[str, Tensor]:
        """Those that get gradients."""

    def trained_in(self, kernel: ImplFunction) -> dict[str, Tensor]:
        """The impl's own tensor for each of those."""

    def changed(self, values: dict[str, Tensor], *, training: bool) -> "Problem":
        """The same problem with these values. Its `kernel` builds the impl anew."""


class Problem(Protocol):
    source: OpSource
    has_exact_inputs: bool
    # Gives the inputs that a real program passed.
    captured: Generate | None
    # What its results should say of the way in which they are checked.
    notes: list[Finding]
    # An impl that changes these has changed the check.
    modules: list[types.ModuleType]
    # Whether its own check may accept answers that are far from the reference's.
    has_checker: bool
    # By how much it widens a derived tolerance.
    tolerance_factor: float

    def import_impl(self, path: Path) -> types.ModuleType: ...
    def open(self, device: Device, seed: int) -> None: ...
    def kernel(self, module: types.ModuleType, path: Path) -> ImplFunction: ...
    def reference_kernel(self, wrap: Wrap) -> ImplFunction: ...
    def positional(self, data: Data) -> Data: ...
    def arguments(self, case: Case) -> dict[str, Any]: ...
    def generate(self, case: Case, rng: torch.Generator, *, exact: bool = False) -> Data: ...
    def before_call(self, draw: Draw) -> None: ...
    def answer(self, draw: Draw) -> Answer: ...
    def reference_call(self, draw: Draw) -> ReferenceCall | None: ...
    def result_dtypes(self, draw: Draw, exact: Outcome, own: list[Tensor]) -> list[torch.dtype]: ...
    def parameters(self) -> Parameters | None: ...

    def work(self, case: Case, mode: str, inputs: Callable[[int], dict[str, Any]]) -> Work:
        """`inputs` gives a set of the inputs for each number."""


def custom_kernel(module: types.ModuleType, path: Path) -> Callable[..., Any]:
    kernel: Callable[..., Any] | None = getattr(module, "custom_kernel", None)
    if not callable(kernel):
        advice = f"If it is a helper, start its name with _. To call another function, write {path.name}:NAME"
        raise Rejected("error", f"{path.name} has no custom_kernel(data). {advice}")
    return kernel


def seed_everything(seed: int) -> None:
    """For code that draws from the global generators."""
    torch.default_generator.manual_seed(seed)
    # Before CUDA has started, torch would keep the seed for later, in place of that of a caller in this process.
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)
    random.seed(seed)
    numpy.random.seed(seed % 2**32)
