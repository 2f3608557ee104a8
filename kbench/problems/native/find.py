"""An op in kbench's own format: find it by its name, and read its cases.toml."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import Struct

from kbench.errors import UserError, unknown
from kbench.problems.cases import DTYPES, MAX_CASES, Param, make_case
from kbench.problems.files import named_files
from kbench.problems.impls import impl_files
from kbench.problems.later_ops import is_taken_by_project
from kbench.problems.native.calls import counted_cases, without_calls
from kbench.problems.native.params import GROUPS, declared_params, implied_params
from kbench.problems.native.signatures import read_signatures
from kbench.problems.op import Format, Op, input_of
from kbench.problems.stress_kinds import STRESS_KINDS
from kbench.records.schema import Case
from kbench.system.paths import is_builtin, shown
from kbench.system.toml import TOML_SCHEMA, Document, read_document


class _CasesFile(Struct):
    inputs: list[str] | None = None
    params: dict[str, Any] | None = None
    benchmark: list[dict[str, Any]] | None = None
    test: list[dict[str, Any]] = []
    cpu: list[dict[str, Any]] = []
    in_place: list[str] = []
    constant: list[str] = []
    grad: list[str] | None = None
    stress: list[str] | None = None
    description: str = ""
    baseline: str | list[str] = "torch"
    autocast: str | None = None
    float64: bool = True
    schema: int = TOML_SCHEMA


def op_files() -> dict[str, Path]:
    files = named_files("suites/*/op.py", by_folder=True)
    return {name: path for name, path in files.items() if not (is_builtin(path) and is_taken_by_project(name))}


def native_op(name: str, path: Path) -> Op:
    file = path.with_name("cases.toml")
    document = read_document(file) if file.exists() or file.is_symlink() else Document(file, [], {})
    declared = document.record([], _CasesFile)
    implied = read_signatures(path) if declared.inputs is None or declared.params is None else None
    inputs = implied.inputs if implied and declared.inputs is None else declared.inputs
    if not inputs and declared.inputs is None:
        raise UserError(f"{shown(path)}: an op must define reference(), with an argument for each input")
    if not inputs or len(set(inputs)) < len(inputs):
        raise document.error(["inputs"], "'inputs' must give each input a name of its own")
    graded = [each if each in inputs else input_of(each) for each in declared.grad or ()]
    for key, names in (("in_place", declared.in_place), ("constant", declared.constant), ("grad", graded)):
        for written in (each for each in names if each not in inputs):
            raise document.error([key], unknown("input", written, inputs))
    for written in (each for each in declared.stress or () if each not in STRESS_KINDS):
        raise document.error(["stress"], unknown("kind of stress input", written, STRESS_KINDS))
    if declared.benchmark == []:
        raise document.error(["benchmark"], "'benchmark' needs at least one case")
    baselines = [declared.baseline] if isinstance(declared.baseline, str) else declared.baseline
    if not baselines:
        raise document.error(["baseline"], "'baseline' needs at least one impl")
    autocast = None if declared.autocast is None else DTYPES.get(declared.autocast.lower().removeprefix("torch."), "")
    if autocast not in (None, "bfloat16", "float16"):
        raise document.error(["autocast"], """'autocast' must be "bf16" or "fp16\"""")
    document, calls = without_calls(
        document, implied.arguments if implied and declared.params is None else declared.params
    )
    if implied and declared.params is None:
        params = implied_params(document, implied.arguments, path)
    else:
        params = declared_params(document)
    benchmark, cpu, test = (_cases(document, group, params) for group in GROUPS)
    return Op(
        format=NATIVE if declared.float64 else _OWN_PRECISION,
        name=name,
        path=path,
        target=name,
        files=(path, file),
        description=declared.description or (implied.summary if implied else ""),
        inputs=tuple(inputs),
        in_place=tuple(declared.in_place),
        constant=tuple(declared.constant),
        grad=None if declared.grad is None else _in_order(dict(zip(declared.grad, graded, strict=True)), inputs),
        stress=tuple(STRESS_KINDS if declared.stress is None else declared.stress),
        baseline=baselines[0],
        other_baselines=tuple(baselines[1:]),
        params=params,
        benchmark=benchmark or [make_case(params, {})],
        lists_cases=bool(benchmark),
        test=test,
        cpu=cpu,
        calls=counted_cases(benchmark, calls),
        autocast=autocast,
        float64=declared.float64,
        options=tuple(f"list {name}" for name, param in params.items() if param.takes_list),
    )


def _in_order(grad: dict[str, str], inputs: list[str]) -> tuple[str, ...]:
    return tuple(sorted(grad, key=lambda label: (inputs.index(grad[label]), label)))


def _cases(document: Document, group: str, params: dict[str, Param]) -> list[Case]:
    written = document.data.get(group, [])
    if len(written) > MAX_CASES:
        raise document.error([group], f"'{group}' has {len(written):,} cases, and the limit is {MAX_CASES:,}")
    cases = []
    for index, given in enumerate(written):
        try:
            cases.append(make_case(params, given))
        except UserError as error:
            raise document.error([group, index], error) from None
    return cases


NATIVE = Format(
    title="kbench", loader="kbench.problems.native.load", impls=lambda op: impl_files(op.name), foreign=False
)
_OWN_PRECISION = replace(NATIVE, loader="kbench.problems.native.own_precision")
