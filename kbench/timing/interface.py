"""What a timing method is, and what it times."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from kbench.devices.interface import Device, Timing
from kbench.records.schema import Finding
from kbench.stats.noise import GPU_NOISE, Noise

# Does the untimed part of a call, and gives the timed part.
Stage = Callable[[], Callable[[], Any]]


class Call(Protocol):
    """What one sample times, with its inputs ready: an impl's call or batch, a function, or a roofline kernel."""

    # False for a call that is only there to be checked, whose time is not the op's usual one.
    gives_sample: bool

    def prepare_warm_up(self) -> Callable[[], object]:
        """Gives a function that brings the call's code and inputs into the cache."""

    def run(self, before: Callable[[], None]) -> Timing:
        """Make the call and wait for it. `before` is the last thing that is queued ahead of the timer."""

    def check(self) -> None: ...


class SingleCall(Call, Protocol):
    """What a method gets unless it has a `Batching`."""

    def prepare_other_call(self) -> Callable[[], Timing]:
        """Gives a function for `before`, which makes a call on other inputs and waits for it."""


@dataclass(frozen=True)
class Setup:
    device: Device
    cache: str
    # How long the blocking kernel should last, for a method that uses one.
    block_us: float


@dataclass(frozen=True)
class ReadyBatch:
    untimed: Callable[[], object]
    # Gives what each call returned, and the time for one.
    timed: Callable[[], tuple[list[Any], Timing]]


@dataclass(frozen=True)
class Batching:
    """How a method makes one sample of several calls."""

    # Besides the calls it gets one more, on other inputs, which it may make at once.
    prepare: Callable[[Device, Sequence[Stage], Callable[[], object]], ReadyBatch]
    most_calls: int
    # For an impl that is wrong in a batch, and right in a single call.
    advice: str
    # Whether preparing runs the impl's code, once for many samples on the same tensors.
    captures: bool = False


@dataclass(frozen=True, kw_only=True)
class TimingMethod:
    name: str
    # Stages and times one sample. Every call that it asks for has new inputs, and is checked afterwards.
    sample: Callable[[Callable[[], Call], Setup], Timing]
    # The stopping criterion. It takes the samples, the number that was asked for if any, and the seconds so far.
    enough: Callable[[Sequence[float], int | None, float], bool]
    # What a table's title says of it.
    label: str = ""
    # The figure by which its results are shown and ranked.
    statistic: Literal["median", "mean"] = "median"
    # Whether it hides the host's time behind a blocking kernel, and so drops the samples that were queued too late.
    blocks: bool = False
    # For one that keeps such samples: what to say, given the host's time, if many were queued too late.
    when_late: Callable[[float], Finding] | None = None
    # Whether --cache applies to it.
    has_warm_cache: bool = True
    # What its results are stored as on the CPU, if it measures another quantity there.
    cpu_name: str | None = None
    needs_gpu: bool = False
    # How much the time of unchanged code varies on a GPU.
    noise: Noise = GPU_NOISE
    # None for a method whose samples are single calls.
    batching: Batching | None = None
