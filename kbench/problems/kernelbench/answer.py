"""KernelBench's own check of an answer, and the right answers that it rejects."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kbench.numerics import nested
from kbench.numerics.compare import Expected
from kbench.numerics.dtypes import ReferenceCall
from kbench.numerics.outcome import CheckResult, Fill, Outcome
from kbench.numerics.precision import true_fp32
from kbench.numerics.reference import Reference
from kbench.problems.nearer import reconsidered_in_float64
from kbench.records.schema import Finding

_TOLERANCE = 1e-4
_HALF_TOLERANCE = 1e-2
_TF32_REFERENCE = Finding(
    "tf32-reference",
    "is right against Model in true fp32. By default Model runs cuDNN in TF32, whose error is above KernelBench's "
    "tolerance, so KernelBench itself would reject this solution.",
)
_RANDOM = (
    ". Model's own answer is random, as with dropout. Both calls start from one seed, so only a solution that draws "
    "the same numbers from torch can match it"
)


@dataclass(frozen=True)
class ModelAnswer:
    reference: Reference
    again: Callable[[int], Reference]
    seed: int
    call: ReferenceCall

    def ideal(self) -> Outcome:
        return self.reference.ideal()

    def judge(self, outcome: Outcome, fill: Fill | None = None, *, explain: bool = True) -> CheckResult:
        verdict = self.reference.judge(outcome, explain=explain)
        # Without an accuracy it is the shape or the type that is wrong.
        if not (verdict.problem and verdict.accuracy and explain):
            return verdict
        try:
            return self._explained(outcome, verdict)
        except torch.OutOfMemoryError:
            return verdict  # It is KernelBench's own.

    def _explained(self, outcome: Outcome, verdict: CheckResult) -> CheckResult:
        assert verdict.problem
        with true_fp32():
            closer = self.again(self.seed).judge(outcome, explain=False)
        if not closer.problem:
            return replace(closer, findings=(*closer.findings, _TF32_REFERENCE))
        if self.reference.judge(self.again(self.seed + 1).exact, explain=False).problem:
            return replace(verdict, problem=verdict.problem + _RANDOM)
        return reconsidered_in_float64(verdict, outcome, self.call, "KernelBench")


def allclose_to(outcome: Outcome) -> Reference:
    return Reference(outcome, list(map(_expected, nested.tensors(outcome))))


def _expected(values: Tensor) -> Expected:
    tolerance = _HALF_TOLERANCE if values.element_size() <= 2 else _TOLERANCE
    tolerance *= values.is_floating_point() or values.is_complex()
    return Expected(values, tolerance, values.dtype, tolerance)
