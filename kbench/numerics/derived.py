"""The answer of a reference whose tolerance kbench derives. Elements are judged first, then ties, then the bias."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kbench.errors import UserError
from kbench.numerics import hints, nested, tolerance
from kbench.numerics.bias import bias
from kbench.numerics.compare import as_real
from kbench.numerics.dtypes import ReferenceCall
from kbench.numerics.gradient_sensitivity import GradientSuspects, examine_saved
from kbench.numerics.intermediates import intermediate_roundoff
from kbench.numerics.outcome import CheckResult, Fill, Outcome
from kbench.numerics.reference import Reference, about, outputs
from kbench.numerics.scale import sample
from kbench.numerics.sensitivity import Leeway, Suspects, examine
from kbench.numerics.tolerance import Derived, Typical
from kbench.records.failure import Rejected

# Sums in another order move a value by up to this many roundoffs before it is rounded or compared.
_STEP_ROUNDOFFS = 32
# For so few, the host is done sooner than the hundred kernels of a tolerance and a bias are launched.
_ON_HOST_ELEMENTS = 16384


@dataclass(frozen=True)
class DerivedAnswer:
    call: ReferenceCall
    reference: Reference
    parts: list[Derived]
    # A sample of each output as the reference gives it in its own dtypes.
    own: list[Tensor]
    factor: float
    leeway: Leeway | None = None

    def ideal(self) -> Outcome:
        return self.reference.ideal()

    def judge(self, outcome: Outcome, fill: Fill | None = None, *, explain: bool = True) -> CheckResult:
        """Without `explain` the tolerance alone decides, and no tie is looked for."""
        verdict = self.reference.judge(outcome, fill, explain=False)
        # Without an accuracy it is the shape or the type that is wrong.
        if not explain or not verdict.accuracy:
            return verdict
        given = outputs(outcome)
        given = {name: given[name] for name in outputs(self.reference.exact) if name in given}
        if verdict.problem:
            verdict = self._with_ties(outcome, list(given.values()), fill)
        if verdict.problem:
            return verdict
        for (name, output), own, part in zip(given.items(), self.own, self.parts, strict=True):
            if problem := bias(output, own, part, self.factor):
                return replace(verdict, problem=about(name, problem))
        return verdict

    def _with_ties(self, outcome: Outcome, given: Sequence[Tensor], fill: Fill | None) -> CheckResult:
        pairs = list(zip(given, self.parts, strict=True))
        if any(output.numel() != part.expected.values.numel() for output, part in pairs) or any(
            output.is_complex() != part.expected.values.is_complex() for output, part in pairs
        ):
            return self.reference.judge(outcome, fill)
        results = len(pairs) - len(self.reference.exact.gradients)
        gradients = [GradientSuspects(*pair) for pair in pairs[results:]]
        suspects = [*(Suspects(*pair) for pair in pairs[:results]), *gradients]
        # The reference may refuse inputs that have moved.
        with contextlib.suppress(UserError, Rejected):
            examine_saved(gradients, self.call)
            examine(suspects, self.call, self.leeway or Leeway(self._step()))
        verdict = replace(self.reference, parts=[each.expected() for each in suspects]).judge(outcome, fill)
        left = [each.tied[each.remaining()] for each in suspects]
        if verdict.problem and self.reference.hint and any(map(len, left)) and all(each.all() for each in left):
            return replace(verdict, problem=f"{verdict.problem}. {hints.TIES}")
        return verdict

    def _step(self) -> float:
        """A rounding step of the precision in which the reference computes, which need not be its inputs'."""
        dtypes = [each.dtype for each in nested.tensors(self.call.inputs) if each.is_floating_point()]
        step = _STEP_ROUNDOFFS * max(map(tolerance.accumulator_roundoff, dtypes), default=0.0)
        # Kernels for fp8 mostly come to it through bf16.
        if any(part.error and part.expected.dtype.itemsize == 1 for part in self.parts):
            step = tolerance.BF16_ROUNDOFF
        return min(self.factor * max(step, intermediate_roundoff(self.call), 2.0**-50), 2.0**-5)


def derived_answer(
    call: ReferenceCall,
    exact: Outcome,
    own: Sequence[Tensor],
    dtypes: Sequence[torch.dtype],
    typicals: Sequence[Typical] = (),
    *,
    factor: float = 1.0,
    least_size: float = 0.0,
) -> DerivedAnswer:
    values, results = nested.tensors(exact), len(own) - len(exact.gradients)
    if all(each.numel() <= _ON_HOST_ELEMENTS for each in values):
        values, own = [each.cpu() for each in values], [each.cpu() for each in own]
    # A gradient that cancels to 0 everywhere shows nothing of its terms' size. The upstream gradient's is 1.
    sizes = [1.0 if index >= results and not each.any() else least_size for index, each in enumerate(values)]
    rows = zip(values, own, dtypes, typicals or [Typical()] * len(own), strict=True)
    parts = [tolerance.derived(*row, factor, size) for row, size in zip(rows, sizes, strict=True)]
    samples = [sample(as_real(each.to(dtype))).clone() for each, dtype in zip(own, dtypes, strict=True)]
    for own_sample, part in zip(samples[results:], parts[results:], strict=True):
        # Where a gradient vanishes its relative error means nothing. NaN leaves an element out of the bias.
        right, allowed = as_real(part.expected.values), torch.as_tensor(part.expected.tolerance)
        own_sample.masked_fill_(sample(right).abs() < sample(allowed), math.nan)
    return DerivedAnswer(call, Reference(exact, [part.expected for part in parts]), parts, samples, factor)
