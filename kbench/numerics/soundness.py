"""A derived tolerance where nobody has promised that the reference supports one: in float64, or on other inputs."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from kbench.errors import UserError
from kbench.numerics import nested
from kbench.numerics.compare import as_real, off_elements
from kbench.numerics.derived import DerivedAnswer, derived_answer
from kbench.numerics.dtypes import ReferenceCall
from kbench.numerics.outcome import Outcome
from kbench.records.failure import Rejected

# Past these the reference's two precisions disagree, as with dropout or a chaotic function, and neither is the answer.
_MOST_ERROR = 0.25
_MOST_TIES = 0.1
# Of the result's rms. An answer that an op accepts although it is further off is another of several right ones.
MOST_ROUNDING = 0.25

ResultDtypes = Callable[[Outcome, list[Tensor]], Sequence[torch.dtype]]


def own_dtypes(exact: Outcome, own: list[Tensor]) -> list[torch.dtype]:
    return [each.dtype for each in own]


def sound_answer(
    call: ReferenceCall, result_dtypes: ResultDtypes = own_dtypes, *, factor: float = 1.0, least_size: float = 0.0
) -> DerivedAnswer | None:
    try:
        exact, own = call.exact(), nested.tensors(call.own())
        if not own or [each.shape for each in own] != [each.shape for each in nested.tensors(exact)]:
            return None
        dtypes = result_dtypes(exact, own)
    except (UserError, Rejected, NotImplementedError):  # torch cannot convert fp4.
        return None
    answer = derived_answer(call, exact, own, dtypes, factor=factor, least_size=least_size)
    for part, values, dtype in zip(answer.parts, own, dtypes, strict=True):
        rounded = values.to(part.expected.values.device, dtype)
        finite = (as_real(each).double().isfinite() for each in (rounded, part.expected.values))
        ties = int(off_elements(rounded, part.expected).count_nonzero())
        if not torch.equal(*finite) or part.error > _MOST_ERROR or ties > _MOST_TIES * values.numel():
            return None
    return answer
