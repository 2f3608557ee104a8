"""What a timing method is, and what it times."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from kbench.devices.interface import Device, Timing


class Call(Protocol):
    """One call whose inputs are ready: of an impl, of a caller's function, or of a roofline kernel."""

    # False for a call that is only there to be checked, whose time is not the op's usual one.
    gives_sample: bool

    def prepare_warm_up(self) -> Callable[[], object]:
        """Gives a function that brings the call's code and inputs into the cache."""

    def run(self, before: Callable[[], None]) -> Timing:
        """Make the call and wait for it. `before` is the last thing that is queued ahead of the timer."""

    def check(self) -> None: ...


@dataclass(frozen=True)
class Setup:
    device: Device
    cache: str
    # How long the blocking kernel should last, for a method that uses one.
    block_us: float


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
    # Whether --cache applies to it.
    has_warm_cache: bool = True
    # What its results are stored as on the CPU, if it measures another quantity there.
    cpu_name: str | None = None
