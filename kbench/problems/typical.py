"""What a small output is like over several draws, so that one draw cannot make its tolerance too tight."""

from collections.abc import Callable

import torch
from torch import Tensor

from kbench.numerics import nested
from kbench.numerics.dtypes import ReferenceCall
from kbench.numerics.tolerance import FEW_ELEMENTS, SAMPLE_DRAWS, Typical, typical_error
from kbench.problems.interface import Draw, Generate
from kbench.records.labels import case_text
from kbench.records.schema import Case


class TypicalErrors:
    def __init__(self, generate: Generate, reference_call: Callable[[Draw], ReferenceCall]) -> None:
        self._generate, self._reference_call = generate, reference_call
        self._by_case: dict[str, list[Typical]] = {}

    def of(self, case: Case, values: list[Tensor]) -> list[Typical]:
        """One for each of the reference's outputs."""
        if all(each.numel() >= FEW_ELEMENTS for each in values):
            return [Typical()] * len(values)
        if (key := case_text(case)) not in self._by_case:
            self._by_case[key] = self._measured(case, values[0].device)
        pairs = zip(values, self._by_case[key], strict=True)
        return [usual if each.numel() < FEW_ELEMENTS else Typical() for each, usual in pairs]

    def _measured(self, case: Case, device: torch.device) -> list[Typical]:
        exact, own = [], []
        for seed in range(SAMPLE_DRAWS):
            data = self._generate(case, torch.Generator(device).manual_seed(seed))
            call = self._reference_call(Draw(data, case, seed))
            # A large output beside a small one needs no more than a sample.
            exact.append(list(map(_head, nested.tensors(call.exact()))))
            own.append(list(map(_head, nested.tensors(call.own()))))
        return list(map(typical_error, zip(*exact, strict=True), zip(*own, strict=True)))


def _head(tensor: Tensor) -> Tensor:
    return (tensor if tensor.numel() < FEW_ELEMENTS else tensor.flatten()[:FEW_ELEMENTS]).to("cpu", copy=True)
