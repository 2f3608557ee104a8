"""An op with `float64 = false`, whose reference is itself a kernel and takes only the inputs' own dtypes."""

from dataclasses import replace

import torch

from kbench.numerics import nested
from kbench.numerics.dtypes import ReferenceCall, default_dtype, widest
from kbench.numerics.outcome import Outcome
from kbench.problems.interface import Data, Draw, ImplFunction, Problem, Wrap
from kbench.problems.native.load import NativeProblem, import_op
from kbench.problems.op import OpSource
from kbench.records.schema import Finding

LOW_PRECISION = Finding(
    "low-precision-reference",
    "the reference has no float64 form. A pass means that the impl agrees with it to a few roundings, and not that "
    "either is right.",
)


def load(source: OpSource) -> Problem:
    problem = OwnPrecisionProblem(source, import_op(source))
    # The reference's rounding errors come on top of the impl's.
    problem.notes, problem.tolerance_factor = [LOW_PRECISION], 2 * problem.tolerance_factor
    return problem


class OwnPrecisionProblem(NativeProblem):
    def reference_kernel(self, wrap: Wrap) -> ImplFunction:
        call = wrap(self._module.reference)
        return lambda data: call(*self.positional(data))

    def reference_call(self, draw: Draw) -> ReferenceCall:
        call = super().reference_call(draw)
        dtypes = [each.dtype for each in nested.tensors(call.inputs)]

        def run(given: Data) -> Outcome:
            pairs = list(zip(nested.tensors(given), dtypes, strict=True))
            # A kernel's fp32 scratch memory must not become float64.
            with default_dtype(torch.float32), torch._C.DisableTorchFunction():
                outcome = call.run(nested.replaced(given, (each.to(dtype) for each, dtype in pairs)))
            is_exact = any(each.dtype == torch.float64 != dtype for each, dtype in pairs)
            return nested.mapped(outcome, widest) if is_exact else outcome

        return replace(call, run=run)

    def _exact_outcome(self, draw: Draw, inputs: Data) -> Outcome:
        return self.reference_call(draw).exact()
