"""From the recorded calls to an op: its inputs, its cases, and the values that fit in the size limit."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from kbench.problems.cases import word
from kbench.records.capture import MAX_CASES, Example, Form, StoredTensor, Values
from kbench.records.results import group_by
from kbench.workflows.capture.recorded import Counted, Recorded
from kbench.workflows.capture.reduce import reduced


@dataclass(frozen=True)
class Plan:
    form: Form
    # By their names.
    cases: dict[str, Counted]
    constant: list[str]
    in_place: list[str]
    unversioned: list[str]
    grad: list[str]
    # The tensors whose values are all kept.
    whole: set[Values]
    # The calls of another form.
    left_out: int

    @property
    def inputs(self) -> list[str]:
        return [*self.form.positional, *self.form.keywords]

    def tensors(self) -> list[StoredTensor]:
        return [tensor for each in self.cases.values() for tensor in each.example.tensors]

    def kept(self, tensor: StoredTensor) -> Values:
        values = tensor.whole if tensor.whole in self.whole else tensor.sample
        assert values
        return values


def plan_op(recorded: Recorded, max_bytes: int) -> Plan:
    forms = group_by(recorded.examples, lambda each: each.example.form)
    form, counted = max(forms.items(), key=lambda item: sum(each.elements for each in item[1]))
    cases, examples = reduced(counted, MAX_CASES), [each.example for each in counted]
    chosen = [each.example for each in cases]
    # An impl need not take an argument that was always left at its default.
    passed = {name for each in examples for name in each.passed}
    passed |= {tensor.argument for each in examples for tensor in each.tensors}
    last = max((index for index, name in enumerate(form.positional) if name in passed), default=-1)
    form = Form(form.positional[: last + 1], tuple(name for name in form.keywords if name in passed), form.autocast)

    def among(names: set[str]) -> list[str]:
        return [name for name in (*form.positional, *form.keywords) if name in names]

    unversioned = {name for each in examples for name in each.unversioned}
    return Plan(
        form=form,
        cases=dict(zip(_names(chosen), cases, strict=True)),
        constant=_constant(among({name for name, holds in recorded.constant.items() if holds}), chosen),
        in_place=among({name for each in examples for name in each.in_place}),
        unversioned=among(
            {name for name in unversioned if all(isinstance(each.arguments[name], int) for each in chosen)}
        ),
        grad=list(dict.fromkeys(name for each in examples for name in each.grad)),
        whole=_whole([tensor for each in chosen for tensor in each.tensors], max_bytes),
        left_out=sum(each.calls for each in recorded.examples) - sum(each.calls for each in counted),
    )


def _constant(names: list[str], examples: Sequence[Example]) -> list[str]:
    """Something has to be new in each call, or an impl could return its last answer."""
    for example in examples:
        if not any(each.is_data and each.argument not in names for each in example.tensors):
            first = max(example.tensors, key=lambda each: each.is_data)
            names = [name for name in names if name != first.argument]
    return names


def _whole(tensors: Sequence[StoredTensor], max_bytes: int) -> set[Values]:
    """Indices and masks go first, since a sample stands for them least well, and then the smallest."""
    whole = {each.whole for each in tensors if each.whole and not each.sample}
    room = max_bytes - sum(each.size_bytes for each in {*whole, *(each.sample for each in tensors if each.sample)})
    larger = {(each.is_data, each.whole, each.sample) for each in tensors if each.whole and each.sample}
    for _, values, sample in sorted(larger, key=lambda each: (each[0], each[1].size_bytes, each[1].file)):
        if (more := values.size_bytes - sample.size_bytes) <= room:
            room -= more
            whole.add(values)
    return whole


def _names(examples: Sequence[Example]) -> list[str]:
    """The first activation's shape, and whatever else tells a case from the others."""

    def shape(example: Example, *, every: bool) -> str:
        tensors = sorted(example.tensors, key=lambda each: not isinstance(example.arguments[each.argument], int))
        shapes = list(dict.fromkeys("x".join(map(str, each.shape)) or "scalar" for each in tensors))
        return "-".join(shapes[: 3 if every else 1])

    # A bare number would be read as one, and not as a name.
    names = [re.sub(r"^(?=\d+$)", "n", shape(each, every=False)) for each in examples]
    suffixes = (
        lambda each: shape(each, every=True).partition("-")[2],
        lambda each: next((word("dtype", one.dtype) for one in each.tensors if one.is_data), ""),
        lambda each: "grad" * bool(each.grad),
        lambda each: "strided" * any(one.stride for one in each.tensors),
    )
    for suffix in suffixes:
        for group in group_by(range(len(names)), names.__getitem__).values():
            texts = {index: suffix(examples[index]) for index in group}
            for index, text in texts.items() if len(set(texts.values())) > 1 else ():
                names[index] += f"-{text}" * bool(text)
    seen, counts = Counter[str](), Counter(names)
    for index, name in enumerate(names):
        seen[name] += 1
        names[index] += f"-v{seen[name]}" * (counts[name] > 1)
    return names
