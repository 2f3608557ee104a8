"""A definition's workloads, and the case that stands for each."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, field

from kbench.errors import UserError
from kbench.problems.cases import MAX_CASES, loose_value
from kbench.problems.sol.definition import Definition, Name, Size, axis_sizes
from kbench.problems.sol.documents import as_record, parsed
from kbench.records.schema import Case
from kbench.system.paths import shown
from kbench.system.reading import read_bytes

UUID = "uuid"
_SHORT_UUID = 8

_Bound = Annotated[float, Meta(ge=0)]


class RandomInput(Struct, tag="random"):
    pass


class ScalarInput(Struct, tag="scalar"):
    value: bool | int | float


class SafetensorsInput(Struct, tag="safetensors"):
    path: Name
    tensor_key: Name


class CustomInput(Struct, tag="custom"):
    pass


class Tolerance(Struct):
    max_atol: _Bound = 0.01
    max_rtol: _Bound = 0.01
    required_matched_ratio: Annotated[float, Meta(ge=0, le=1)] = 0.99
    max_error_cap: _Bound | None = None
    allow_negative_inf: bool = False


class Workload(Struct):
    uuid: Name
    axes: dict[str, Size]
    inputs: dict[str, RandomInput | ScalarInput | SafetensorsInput | CustomInput]
    tolerance: Tolerance = field(default_factory=Tolerance)

    @property
    def has_files(self) -> bool:
        return any(isinstance(each, SafetensorsInput) for each in self.inputs.values())


def read_workloads(files: Sequence[Path], definition: Definition) -> list[Workload]:
    found: dict[str, Workload] = {}
    for place, workload in (each for path in files for each in _lines(path, definition)):
        try:
            _require_fit(workload, definition)
        except UserError as error:
            raise UserError(f"{place}: {error}") from None
        # A line that was copied and edited often keeps its uuid, which matters only if the axes are the same too.
        other = found.setdefault(f"{_plain(workload.uuid)} {_variables(workload, definition)}", workload)
        if other != workload:
            raise UserError(f"{place}: another workload has these axes and the uuid {workload.uuid} too")
        if len(found) > MAX_CASES:
            raise UserError(f"{place}: more than the limit of {MAX_CASES:,} workloads")
    return list(found.values())


def cases_of(workloads: Sequence[Workload], definition: Definition) -> list[Case]:
    """Each is its variable axes, and its uuid where those do not tell it from another workload."""
    variables = [_variables(each, definition) for each in workloads]
    alike = Counter(map(str, variables))
    starts = Counter(loose_value(uuid[:_SHORT_UUID]) for uuid in {_plain(each.uuid) for each in workloads})

    def label(uuid: str) -> int | float | str:
        short = loose_value(uuid[:_SHORT_UUID])
        # The start of a uuid may read as a number, as 1234e567 does, and --case would take it for one.
        return short if starts[short] == 1 and str(short) == uuid[:_SHORT_UUID] else loose_value(uuid)

    return [
        case | ({UUID: label(_plain(each.uuid))} if each.has_files or alike[str(case)] > 1 else {})
        for each, case in zip(workloads, variables, strict=True)
    ]


def _variables(workload: Workload, definition: Definition) -> Case:
    return {name: workload.axes[name] for name in definition.variables}


def _plain(uuid: str) -> str:
    return re.sub(r"[^\w-]", "_", uuid)


def _lines(path: Path, definition: Definition) -> Iterator[tuple[str, Workload]]:
    file = shown(path)
    for number, line in enumerate(read_bytes(path).split(b"\n"), 1):
        if not line.strip():
            continue
        value = parsed(line, place := f"{file}, line {number}", one_line=True)
        # flashinfer-bench keeps a workload inside a trace.
        if isinstance(value, dict) and "workload" in value:
            if value.get("definition", definition.name) != definition.name:
                continue
            value = value["workload"]
        yield place, as_record(value, Workload, place)


def _require_fit(workload: Workload, definition: Definition) -> None:
    axis_sizes(definition, workload.axes)
    for name, given in workload.inputs.items():
        if name not in definition.inputs:
            raise UserError(f"{name} is not among the definition's inputs ({', '.join(definition.inputs)})")
        if isinstance(given, CustomInput) and not definition.custom_inputs_entrypoint:
            raise UserError(f"{name} is a custom input, and the definition has no `custom_inputs_entrypoint`")
