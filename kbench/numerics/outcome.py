"""What a call produced, and what the checker says of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec
import torch

from kbench.records.results import worst_accuracy
from kbench.records.schema import Accuracy, Finding

# What an output buffer of that dtype held before the call.
Fill = Callable[[torch.dtype], float]


@dataclass(frozen=True)
class Outcome:
    returned: Any
    # Inputs that may be changed in place, as the call left them.
    updated: dict[str, Any] = field(default_factory=dict)
    # After a backward pass, by the names of the inputs. Those under `missing` were not given, and are zeros.
    gradients: dict[str, torch.Tensor] = field(default_factory=dict)
    missing: tuple[str, ...] = ()
    # False if the backward pass has overwritten the results, which leaves only the gradients to check.
    has_forward: bool = True


@dataclass(frozen=True)
class CheckResult:
    problem: str | None
    accuracy: Accuracy | None = None
    findings: tuple[Finding, ...] = ()


def all_passed(verdicts: Sequence[CheckResult]) -> CheckResult:
    """For one call, from the passing verdicts on its parts."""
    worst = worst_accuracy([verdict.accuracy for verdict in verdicts if verdict.accuracy])
    findings = tuple(finding for verdict in verdicts for finding in verdict.findings)
    return CheckResult(None, msgspec.structs.replace(worst, calls=1), findings)


class Answer(Protocol):
    def judge(self, outcome: Outcome, fill: Fill | None = None, *, explain: bool = True) -> CheckResult: ...

    def ideal(self) -> Outcome | None:
        """What a flawless impl would give, where that is known."""
