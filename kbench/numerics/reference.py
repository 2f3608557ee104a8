"""The answer of a problem that has a reference: each output's right values, and the error allowed in them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from kbench.numerics import nested
from kbench.numerics.compare import Expected, judge
from kbench.numerics.outcome import CheckResult, Fill, Outcome, all_passed
from kbench.text import counted

_NEAR_PCT = 500
_GRADIENT = "the gradient of "


@dataclass(frozen=True)
class Reference:
    exact: Outcome
    # One for each tensor in `exact`.
    parts: list[Expected]
    # An op's own checker. It says what is wrong, and the tolerances are then not used.
    check: Callable[[Outcome], str | None] | None = None
    # What to say of an output that is only just off.
    near_miss: str | None = None
    # What else to say of an output that is off, if anything.
    hint: Callable[[Tensor, Expected, float | None], str | None] | None = None

    def ideal(self) -> Outcome:
        pairs = zip(self.parts, nested.tensors(self.exact), strict=True)
        outcome: Outcome = nested.replaced(
            self.exact, (part.values.to(each.device, part.dtype) for part, each in pairs)
        )
        return outcome

    def judge(self, outcome: Outcome, fill: Fill | None = None, *, explain: bool = True) -> CheckResult:
        wanted, given = outputs(self.exact), outputs(outcome)
        if problem := _other_structure(self.exact.returned, outcome.returned):
            return CheckResult(problem)
        verdicts = []
        for name, part in zip(wanted, self.parts, strict=True):
            held = fill(part.dtype) if fill and name.startswith("result") else None
            verdict = judge(given[name], part, held, explain=explain, values=self.check is None)
            if verdict.problem and name in (_GRADIENT + each for each in outcome.missing):
                return CheckResult(f"{name} is missing: autograd gives None for it, and the reference's is not 0")
            if verdict.problem:
                used = verdict.accuracy and verdict.accuracy.tolerance_used_pct
                hint = self.hint(given[name], part, held) if self.hint and explain and verdict.accuracy else None
                hint = hint or (self.near_miss if used and used < _NEAR_PCT else None)
                return replace(verdict, problem=about(name, ". ".join(filter(None, [verdict.problem, hint]))))
            verdicts.append(verdict)
        return replace(all_passed(verdicts), problem=self.check(outcome) if self.check else None)


def outputs(outcome: Outcome) -> dict[str, Tensor]:
    """By the names that messages give them."""
    found = nested.labelled(outcome.returned, "result")
    for name, value in outcome.updated.items():
        found |= nested.labelled(value, f"its input {name}")
    return found | {_GRADIENT + name: each for name, each in outcome.gradients.items()}


def about(name: str, problem: str) -> str:
    return f"{name}: ".removeprefix("result: ") + problem


def _other_structure(wanted: object, given: object) -> str | None:
    paths = list(nested.labelled(wanted))
    # What an op that works in place returns is of no interest.
    if not paths or set(paths) == set(nested.labelled(given)):
        return None
    return f"returned {_described(given)}, not {_described(wanted)}"


def _described(value: object) -> str:
    if value is None or isinstance(value, Tensor):
        return "None" if value is None else "a tensor"
    count = len(nested.tensors(value))
    keys = f" under {', '.join(map(repr, value))}" if isinstance(value, dict) else ""
    return f"a {type(value).__name__} of {counted(count, 'tensor')}{keys}" if count else type(value).__name__
