"""Ops, impls and suites as text."""

from collections.abc import Mapping, Sequence

import msgspec

from kbench.problems.cases import Param
from kbench.problems.files import shown
from kbench.problems.impls import Impl
from kbench.problems.op import Op
from kbench.records.schema import case_text
from kbench.report.layout import aligned, described, paragraph

Impls = Mapping[str, Sequence[Impl]]


def catalog_text(ops: Sequence[Op], impls: Impls, suites: Mapping[str, str], width: int) -> str:
    def about(op: Op) -> str:
        return f"{op.description}\nimpls: {', '.join(impl.name for impl in impls[op.name]) or 'none'}".strip()

    lines = ["Ops", *described([(op.name, about(op)) for op in ops], width), "", "Suites"]
    return "\n".join([*lines, *described(list(suites.items()), width), "", "`kbench list OP` shows an op's cases."])


def op_text(op: Op, impls: Sequence[Impl], width: int) -> str:
    def about(impl: Impl) -> str:
        remarks = ["baseline"] * (impl.name == op.baseline) + ([f"needs {impl.needs}"] if impl.needs else [])
        return f"{impl.summary} ({', '.join(remarks)})".strip() if remarks else impl.summary

    lines = paragraph(f"{op.name}: {op.description}".removesuffix(": "), width)
    if op.kind == "own":
        inputs = ", ".join(f"{name} (constant)" if name in op.constant else name for name in op.inputs)
        lines += paragraph(f"custom_kernel gets {inputs}, and then the op's output buffers if it has any.", width)
    lines += ["", "Impls", *described([(impl.name, about(impl)) for impl in impls], width)]
    if op.kind == "own" and op.params:
        lines += ["", "Parameters", *described([(name, _range(param)) for name, param in op.params.items()], width)]
    for title, cases in (("Benchmark cases", op.benchmark), ("CPU cases", op.cpu), ("Test cases", op.test)):
        rows = [[f"  {'-' if cases is op.test else index}", case_text(case)] for index, case in enumerate(cases)]
        lines += ["", title, *aligned(rows, "rl")] if rows else []
    return "\n".join(lines)


def catalog_json(ops: Sequence[Op], impls: Impls, suites: Mapping[str, str]) -> str:
    def entry(op: Op) -> dict[str, object]:
        fields = ("name", "description", "inputs", "baseline", "params", "benchmark", "cpu", "test")
        listed = [{"name": impl.name, "file": shown(impl.path), "needs": impl.needs} for impl in impls[op.name]]
        return {**{name: getattr(op, name) for name in fields}, "impls": listed}

    document = {
        "ops": list(map(entry, ops)),
        "suites": [{"name": name, "description": suites[name]} for name in suites],
    }
    return msgspec.json.format(msgspec.json.encode(document)).decode()


def _range(param: Param) -> str:
    allowed = f"at least {param.min}" if param.max is None else f"{param.min} to {param.max}"
    if param.choices or param.takes_words:
        allowed = ", ".join(map(str, param.choices)) or "any dtype"
    return f"{allowed}, default {param.default}"
