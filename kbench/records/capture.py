"""What `kbench capture` and the script's process tell each other, and its outcome. None of it is stored."""

import math
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

# Each slot has three counters: its calls, its signatures, and the elements of all its calls' tensors.
COUNTERS, SLOTS = 3, 1024
# Signatures that are nearer than this take the same time, as far as can be measured.
ALIKE = 0.02
# Signatures are grouped until there are this many cases.
MAX_CASES = 8
REQUEST, EVENTS, COUNTS, SURVEY = "request.json", "events.jsonl", "counts", "survey.json"


class Function(Struct, frozen=True):
    module: str
    name: str
    # Where the module is, if it was named by its file.
    file: str | None = None

    def __str__(self) -> str:
        return f"{self.module}:{self.name}"


class Request(Struct):
    # With none, the script is profiled.
    functions: list[Function]
    max_bytes: int


class Brackets(Struct):
    """Python source that may be broken into lines between its items. A number stands for a tensor."""

    opening: str
    items: "list[Brackets | str | int]"
    closing: str


class Values(Struct, frozen=True):
    file: str
    size_bytes: int


class StoredTensor(Struct):
    argument: str
    shape: list[int]
    dtype: str
    # None if it is contiguous.
    stride: list[int] | None
    offset: int
    # Its values are measurements, and not indices, a mask or the like.
    is_data: bool
    order: Literal["sorted", "distinct"] | None
    whole: Values | None
    # None if it is no larger than a sample.
    sample: Values | None


class Form(Struct, frozen=True):
    """How a call is written. One op has one form."""

    positional: tuple[str, ...]
    keywords: tuple[str, ...]
    autocast: str | None


class Example(Struct, tag=True):
    """One call, which stands for all that are counted in its slot."""

    slot: int
    form: Form
    # Calls of one family differ only in their sizes and their other numbers.
    family: int
    numbers: list[float]
    elements: int
    arguments: dict[str, Brackets | str | int]
    tensors: list[StoredTensor]
    # The arguments that were not left at their defaults.
    passed: list[str]
    grad: list[str]
    in_place: list[str]
    # Those among them that were written without torch's knowledge, as a Triton kernel writes.
    unversioned: list[str]
    # The folders of the modules that its arguments need, other than those of Python's environment.
    folders: list[str]
    # Attributes of its arguments that could not be stored.
    dropped: list[str]


class Found(Struct, tag=True):
    """The function, as an op has to import it."""

    function: Function
    folders: list[str]


class Missing(Struct, tag=True):
    message: str


class Skipped(Struct, tag=True):
    """The calls in this slot were not recorded."""

    slot: int
    cause: str


class Hidden(Struct, tag=True):
    by: Literal["compile", "graph"]


class Constant(Struct, tag=True):
    """The last of these for an argument holds."""

    argument: str
    holds: bool


Event = Example | Found | Missing | Skipped | Hidden | Constant


class ReferenceProbe(Struct):
    """What came of calling a new op's reference."""

    # Why it does not run at all, or not in float64.
    fails: str | None = None
    no_float64: str | None = None
    is_random: bool = False

    @property
    def is_usable(self) -> bool:
        return not (self.fails or self.is_random)


class CapturedCase(Struct):
    name: str
    calls: int
    signatures: int
    # Of its own tensors, and of those of all the calls that it stands for.
    elements: int
    all_elements: int
    needs_gradient: bool


class CapturedOp(Struct):
    name: str
    wanted_name: str
    folders: list[str]
    inputs: list[str]
    cases: list[CapturedCase]
    constant: list[str]
    in_place: list[str]
    grad: list[str]
    autocast: str | None
    size_bytes: int
    # The inputs of which only a sample is kept, in some case.
    sampled: list[str]
    dropped: list[str]
    # The calls of another form.
    left_out: int
    has_own_reference: bool
    probe: ReferenceProbe


class Captured(Struct):
    # As the user wrote it.
    function: str
    is_found: bool
    missing: str | None
    skipped: dict[str, int]
    hidden: list[str]
    op: CapturedOp | None


class Share(Struct):
    name: str
    # What names it after --function.
    function: str | None
    calls: int = 0
    time_us: float = 0
    # Without the modules that it calls.
    self_us: float = 0


class Survey(Struct):
    on_gpu: bool
    time_us: float
    modules: list[Share]
    operators: list[Share]
    # In compiled regions and the replays of CUDA graphs.
    hidden_us: float
    # The profile was ended after this many module calls.
    cut_at: int | None = None


def distance(first: Sequence[float], second: Sequence[float]) -> float:
    """Between two calls of one family. It is 0.1 if no number differs by more than about 10%."""
    return max((abs(math.asinh(one) - math.asinh(other)) for one, other in zip(first, second, strict=True)), default=0)
