"""The text of a captured op's files."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kbench.problems.cases import word
from kbench.records.capture import Brackets, Example, Found, Function, StoredTensor
from kbench.workflows.capture.plan import Plan

ORIGINAL = "original"
_WIDTH = 120
# What these files use, and what kbench looks for in them.
_TAKEN = frozenset(
    {"torch", "sys", "Path", "arguments", "data", "reference", "generate", "generate_captured", "generate_exact"}
    | {"check", "work", "tolerance", "custom_kernel", "supports_case", "result"}
)


@dataclass(frozen=True)
class Origin:
    original: Found
    reference: Found
    description: str
    baselines: Sequence[str]


def op_source(plan: Plan, reference: Found, home: Path) -> str:
    folders = [folder for each in plan.cases.values() for folder in each.example.folders]
    imported, body = _call(plan, reference.function, "result = " if plan.unversioned else "return ")
    if plan.unversioned:
        body += [
            "    # The function writes this without torch's knowledge, and kbench goes by torch's count of writes.",
            *(f"    torch.autograd.graph.increment_version({name})" for name in plan.unversioned),
            "    return result",
        ]
    lines = [
        '"""The calls that `kbench capture` recorded."""',
        "",
        *_path_lines([*reference.folders, *folders], home),
        *["import torch"] * bool(plan.unversioned),
        imported,
        "",
        "from ._inputs import arguments",
        "from ._signatures import SIGNATURES",
        "\n\ndef generate(signature, *, rng):",
        "    return arguments(SIGNATURES[signature], rng)",
        "\n\ndef generate_captured(signature, *, rng):",
        "    return arguments(SIGNATURES[signature], rng, real=True)",
        f"\n\ndef reference({', '.join(plan.inputs)}):",
        *body,
    ]
    return "\n".join([*lines, ""])


def original_source(plan: Plan, original: Found, home: Path) -> str:
    imported, body = _call(plan, original.function, "return ")
    unpacked = ", ".join(plan.inputs) if plan.inputs[1:] else f"({plan.inputs[0]},)"
    lines = ['"""The captured function, as it was called"""', "", *_path_lines(original.folders, home), imported]
    return "\n".join([*lines, "\n\ndef custom_kernel(data):", f"    {unpacked} = data", *body, ""])


def signatures_source(plan: Plan, file_of: Callable[[StoredTensor], str]) -> str:
    def entry(name: str, example: Example) -> Brackets:
        # With nothing else to change, the indices or the masks have to.
        all_vary = not any(each.is_data for each in example.tensors)
        tensors = [_stored(plan, each, file_of(each), all_vary) for each in example.tensors]
        items: list[Brackets | str | int] = [_filled(example.arguments[name], tensors) for name in plan.inputs]
        return Brackets(f"{name!r}: (", items, ",)" if len(items) == 1 else ")")

    table = Brackets("SIGNATURES = {", [entry(name, each.example) for name, each in plan.cases.items()], "}")
    text = "\n".join(_lines(table, "", ""))
    helpers = [name for name, use in (("DEVICE", "DEVICE"), ("Instance", "Instance("), ("Stored", "")) if use in text]
    lines = [f'"""Each case\'s arguments: {", ".join(plan.inputs)}."""', ""]
    lines += ["from pkgutil import resolve_name", ""] * ("resolve_name(" in text)
    return "\n".join([*lines, "import torch", "", f"from ._inputs import {', '.join(helpers)}", "", text, ""])


def cases_source(plan: Plan, origin: Origin) -> str:
    keys: dict[str, object] = {"description": origin.description, "baseline": origin.baselines}
    keys |= {key: names for key, names in (("constant", plan.constant), ("in_place", plan.in_place)) if names}
    keys["grad"] = plan.grad
    keys |= {"autocast": word("dtype", plan.form.autocast)} if plan.form.autocast else {}
    # JSON's strings and lists are TOML's too.
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()]
    cases = [f'    {{ signature = "{name}", calls = {each.calls} }},' for name, each in plan.cases.items()]
    return "\n".join([*lines, "", "benchmark = [", *cases, "]", ""])


def _call(plan: Plan, function: Function, before: str) -> tuple[str, list[str]]:
    """The line that imports the function, and the lines that call it."""
    first, dot, rest = function.name.partition(".")
    alias = first
    while alias in _TAKEN or alias in plan.inputs:
        alias += "_"
    given = [*plan.form.positional, *(f"{name}={name}" for name in plan.form.keywords)]
    imported = f"from {function.module} import {first}" + f" as {alias}" * (alias != first)
    return imported, _lines(Brackets(f"{before}{alias}{dot}{rest}(", [*given], ")"), "    ", "")


def _path_lines(folders: Iterable[str], home: Path) -> list[str]:
    relative = dict.fromkeys(os.path.relpath(folder, home.resolve()) for folder in folders)
    inserts = [f"sys.path.insert(0, str((Path(__file__).parent / {each!a}).resolve()))" for each in relative]
    comment = "# Not needed once this is installed, or is on the `pythonpath` of [tool.kbench]."
    return ["import sys", "from pathlib import Path", "", comment, *inserts, ""] if inserts else []


def _stored(plan: Plan, tensor: StoredTensor, file: str, all_vary: bool) -> Brackets:
    sampled = plan.kept(tensor) == tensor.sample
    varies = tensor.is_data and (sampled or tensor.argument not in plan.constant)
    options = {
        "stride": tensor.stride and tuple(tensor.stride),
        "offset": tensor.offset,
        "sampled": sampled,
        "order": sampled and tensor.order,
    }
    items: list[Brackets | str | int] = [repr(file), repr(tuple(tensor.shape)), tensor.dtype]
    items += [f"{name}={value!r}" for name, value in options.items() if value]
    return Brackets(
        "Stored(", items + ["varies=False"] * (not (varies or (all_vary and tensor.order != "sorted"))), ")"
    )


def _filled(source: Brackets | str | int, tensors: Sequence[Brackets]) -> Brackets | str:
    if isinstance(source, Brackets):
        return Brackets(source.opening, [_filled(each, tensors) for each in source.items], source.closing)
    return tensors[source] if isinstance(source, int) else source


def _flat(source: Brackets | str | int) -> str:
    return (
        f"{source.opening}{', '.join(map(_flat, source.items))}{source.closing}"
        if isinstance(source, Brackets)
        else str(source)
    )


def _lines(source: Brackets | str | int, indent: str, after: str) -> list[str]:
    line = f"{indent}{_flat(source)}{after}"
    if len(line) <= _WIDTH or not isinstance(source, Brackets):
        return [line]
    # A key and its value, which has brackets of its own or none.
    if not source.closing:
        value = source.items[0]
        inner = (
            Brackets(source.opening + value.opening, value.items, value.closing)
            if isinstance(value, Brackets)
            else None
        )
        return _lines(inner, indent, after) if inner else [line]
    items = [line for each in source.items for line in _lines(each, indent + "    ", ",")]
    return [indent + source.opening, *items, f"{indent}{source.closing.removeprefix(',')}{after}"]
