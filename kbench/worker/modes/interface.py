"""What a mode is: what one call does, and what is compared."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Protocol

from kbench.numerics.outcome import Outcome
from kbench.problems.interface import Data, ImplFunction, Problem


class Caller(Protocol):
    """Calls one impl on one case. Its functions run the impl's code, but for `outcome`."""

    # The inputs whose values need not survive a call, beyond those that the op declares.
    scratch: Collection[str]

    def whole(self, data: Data) -> Any:
        """A call that gives no sample."""

    def staged(self, data: Data) -> Callable[[], Any]:
        """Does the untimed part of a call, and gives the timed part."""

    def outcome(self, data: Data, given: Any) -> Outcome:
        """From what `whole` or the timed part gave."""


@dataclass(frozen=True)
class Mode:
    # The problem as this mode draws its inputs and judges its calls.
    problem: Callable[[Problem], Problem]
    # It gets that problem.
    caller: Callable[[Any, ImplFunction], Caller]
    # Whether the impl runs outside the timer too, and may then do any of its work there.
    has_untimed_part: bool = False
