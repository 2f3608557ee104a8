"""Ops as the parent process knows them: everything in cases.toml, and nothing that needs torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import Struct

from kbench.catalog.cases import MAX_CASES, Param, make_case
from kbench.catalog.document import FORMAT, Document, read_document
from kbench.catalog.files import named_files
from kbench.errors import UserError, unknown
from kbench.records.schema import Case


class _CasesFile(Struct):
    inputs: list[str]
    params: dict[str, Any]
    benchmark: list[dict[str, Any]]
    test: list[dict[str, Any]] = []
    cpu: list[dict[str, Any]] = []
    in_place: list[str] = []
    description: str = ""
    baseline: str = "torch"
    schema: int = FORMAT


@dataclass(frozen=True)
class Op:
    name: str
    path: Path
    description: str
    inputs: tuple[str, ...]
    in_place: tuple[str, ...]
    baseline: str
    params: dict[str, Param]
    test: list[Case]
    benchmark: list[Case]
    cpu: list[Case]

    def timed_cases(self, *, on_gpu: bool) -> list[Case]:
        return self.benchmark if on_gpu else self.cpu or self.benchmark


def op_files() -> dict[str, Path]:
    return named_files("suites/*/op.py", by_folder=True)


def load_op(name: str) -> Op:
    files = op_files()
    if name not in files:
        raise unknown("op", name, files)
    document = read_document(files[name].with_name("cases.toml"))
    declared = document.record([], _CasesFile)
    if not declared.inputs or len(set(declared.inputs)) < len(declared.inputs):
        raise document.error(["inputs"], "'inputs' must give each input a name of its own")
    for written in declared.in_place:
        if written not in declared.inputs:
            raise document.error(["in_place"], unknown("input", written, declared.inputs))
    if not declared.benchmark:
        raise document.error(["benchmark"], "'benchmark' needs at least one case")
    params = _params(document)
    test, benchmark, cpu = (_cases(document, group, params) for group in ("test", "benchmark", "cpu"))
    inputs, in_place, baseline = tuple(declared.inputs), tuple(declared.in_place), declared.baseline
    return Op(name, files[name], declared.description, inputs, in_place, baseline, params, test, benchmark, cpu)


def _params(document: Document) -> dict[str, Param]:
    params: dict[str, Param] = {}
    for name in document.data["params"]:
        param = document.record(["params", name], Param)
        if not name.isidentifier():
            raise document.error(["params", name], f"'{name}' cannot be a parameter: op.py takes it as an argument")
        if isinstance(param.max, str) and param.max not in params:
            raise document.error(["params", name], f"max = '{param.max}' must name a parameter above this one")
        params[name] = param
        try:
            make_case(params, {})
        except UserError as error:
            raise document.error(["params", name], error) from None
    return params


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
