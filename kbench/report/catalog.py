"""Ops, impls and suites as text."""

from collections.abc import Sequence

from kbench.problems.cases import Param, list_text
from kbench.problems.impls import Impl
from kbench.problems.op import Op
from kbench.records.encode import indented_json
from kbench.records.labels import case_text
from kbench.report.layout import aligned, described, paragraph
from kbench.selection.catalog import Catalog
from kbench.system.paths import shown
from kbench.text import counted


def catalog_text(catalog: Catalog, width: int) -> str:
    def about(op: Op) -> str:
        return f"{op.description}\nimpls: {', '.join(impl.name for impl in catalog.impls[op.name]) or 'none'}".strip()

    lines = ["Ops", *described([(op.name, about(op)) for op in catalog.ops], width), "", "Suites"]
    return "\n".join(
        [*lines, *described(list(catalog.suites.items()), width), "", "`kbench list OP` shows an op's cases."]
    )


def op_text(op: Op, impls: Sequence[Impl], width: int) -> str:
    def about(impl: Impl) -> str:
        remarks = ["baseline"] * (impl.name == op.baseline) + ([f"needs {impl.needs}"] if impl.needs else [])
        return f"{impl.summary} ({', '.join(remarks)})".strip() if remarks else impl.summary

    lines = paragraph(f"{op.name}: {op.description}".removesuffix(": "), width)
    if not op.format.foreign:
        inputs = ", ".join(f"{name} (constant)" if name in op.constant else name for name in op.inputs)
        lines += paragraph(f"custom_kernel gets {inputs}, and then the op's output buffers if it has any.", width)
    lines += ["", "Impls", *described([(impl.name, about(impl)) for impl in impls], width)]
    lines += paragraph("On request, `eager` and `compile` run its reference.", width, "  ")
    if not op.format.foreign and op.params:
        lines += ["", "Parameters", *described([(name, _range(param)) for name, param in op.params.items()], width)]
    for title, cases in (("Benchmark cases", op.benchmark), ("CPU cases", op.cpu), ("Test cases", op.test)):
        calls = {case_text(each.case): counted(each.calls, "call") for each in op.calls if cases is op.benchmark}
        texts = enumerate(map(case_text, cases))
        rows = [[f"  {'-' if cases is op.test else index}", text, calls.get(text, "")] for index, text in texts]
        lines += ["", title, *aligned(rows, "rlr")] if rows else []
    return "\n".join(lines)


def catalog_json(catalog: Catalog) -> str:
    def entry(op: Op) -> dict[str, object]:
        fields = ("name", "description", "inputs", "baseline", "params", "benchmark", "cpu", "test")
        listed = [{"name": impl.name, "file": shown(impl.path), "needs": impl.needs} for impl in catalog.impls[op.name]]
        return {**{name: getattr(op, name) for name in fields}, "impls": listed}

    document = {
        "ops": list(map(entry, catalog.ops)),
        "suites": [{"name": name, "description": text} for name, text in catalog.suites.items()],
    }
    return indented_json(document, 2)


def _range(param: Param) -> str:
    allowed = f"at least {param.min}" if param.max is None else f"{param.min} to {param.max}"
    if param.choices or param.takes_words:
        allowed = ", ".join(map(str, param.choices)) or "any dtype"
    allowed += f", a multiple of {param.multiple_of}" * (param.multiple_of > 1)
    if isinstance(param.default, tuple):
        return f"a list, each {allowed}, default {list_text(param.default)}"
    return f"{allowed}, default {param.default}"
