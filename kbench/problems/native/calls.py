"""The `calls` of a benchmark case: how often a model makes the call that it stands for."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from kbench.errors import UserError
from kbench.problems.cases import number
from kbench.records.labels import case_text
from kbench.records.results import group_by
from kbench.records.schema import Calls, Case
from kbench.system.toml import Document


def without_calls(document: Document, params: Collection[str] | None) -> tuple[Document, list[int]]:
    """With each benchmark case's calls. In an op that can have a parameter of that name, it is the parameter."""
    cases = document.data.get("benchmark", [])
    if params is None or "calls" in params or not any("calls" in case for case in cases):
        return document, []
    counts = []
    for index, case in enumerate(cases):
        try:
            counts.append(int(number("calls", case.get("calls", 0), whole=True)))
        except UserError as error:
            raise document.error(["benchmark", index], error) from None
        if counts[-1] < 0:
            raise document.error(["benchmark", index], "calls cannot be negative")
    rest = [{name: value for name, value in case.items() if name != "calls"} for case in cases]
    return replace(document, data=document.data | {"benchmark": rest}), counts


def counted_cases(cases: Sequence[Case], counts: Sequence[int]) -> list[Calls]:
    """A case that is listed twice runs once, with the calls of both."""
    groups = group_by((pair for pair in zip(cases, counts, strict=False) if pair[1]), lambda pair: case_text(pair[0]))
    return [Calls(pairs[0][0], sum(count for _, count in pairs)) for pairs in groups.values()]
