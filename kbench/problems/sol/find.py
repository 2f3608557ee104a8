"""A SOL-ExecBench or flashinfer-bench definition with its workloads, as an op."""

from pathlib import Path

import msgspec

from kbench.errors import UserError, unknown
from kbench.problems.cases import Param
from kbench.problems.op import Format, Op
from kbench.problems.sol import layout, matching
from kbench.problems.sol.definition import Definition, axis_sizes, read_definition
from kbench.problems.sol.solution import read_solution, source_texts
from kbench.problems.sol.workloads import UUID, ScalarInput, Workload, cases_of, read_workloads
from kbench.records.schema import Case
from kbench.system.paths import in_real_folder, is_file, is_folder, shown
from kbench.text import encodable, first_line

_BASELINE = "reference"


def _definition_at(path: Path) -> Path | None:
    if is_folder(path):
        found = layout.definitions_in(path) if layout.is_trace_root(path) else []
        alone = found[0] if len(found) == 1 else None
        return path / layout.DEFINITION if layout.is_problem_folder(path) else alone
    if path.name in (layout.DEFINITION, layout.WORKLOADS) and layout.is_problem_folder(path.parent):
        return path.with_name(layout.DEFINITION)
    return path if path.suffix == ".json" and is_file(path) and layout.trace_root(in_real_folder(path)) else None


def _problem_at(path: Path) -> Op | None:
    if not (found := _definition_at(path)):
        return None
    path = in_real_folder(found)
    definition, root = read_definition(path), layout.trace_root(path)
    files = layout.workload_files(path, definition.name)
    workloads = read_workloads(files, definition)
    if not workloads:
        raise UserError(
            f"{shown(root / 'workloads' if root else files[0])}: no workload there is for {definition.name}"
        )
    cases = cases_of(workloads, definition)
    parts = (definition.op_type or path.parent.name, definition.name) if root else path.parts[-3:-1]
    return Op(
        format=SOL,
        name=encodable("/".join(parts)),
        path=path,
        target=shown(path if root else path.parent),
        files=(path, *files),
        description=first_line((definition.description or "").strip()),
        inputs=tuple(definition.inputs),
        in_place=tuple(definition.inputs),
        baseline=_BASELINE,
        params={name: Param(value) for case in reversed(cases) for name, value in case.items()},
        benchmark=cases,
        impl_folder=None if root else path.parent,
        zeroed_buffers=not root,
        definition=_what_counts(definition, workloads),
    )


def _what_counts(definition: Definition, workloads: list[Workload]) -> bytes:
    """All that changes what a case means. A workload that differs from another only in its case adds nothing."""

    def meaning(workload: Workload) -> bytes:
        given = {
            name: each if isinstance(each, ScalarInput) else type(each).__name__
            for name, each in workload.inputs.items()
        }
        return msgspec.json.encode([given, workload.tolerance], order="sorted")

    own = msgspec.json.encode(msgspec.structs.replace(definition, description=None))
    return b"\n".join([own, *sorted(set(map(meaning, workloads)))])


def _problems_in(folder: Path) -> list[Path]:
    """flashinfer-bench's data set has definitions that nobody has traced yet."""

    def has_workloads(path: Path) -> bool:
        definition = read_definition(path)
        return bool(read_workloads(layout.workload_files(path, definition.name), definition))

    found = map(in_real_folder, layout.definitions_in(folder))
    return [path for path in found if not layout.trace_root(path) or has_workloads(path)]


def _check_target(path: Path) -> None:
    definition = path / layout.DEFINITION if is_folder(path) else path
    if definition.name == layout.DEFINITION and is_file(definition) and not _definition_at(definition):
        raise UserError(f"{shown(definition)}: a SOL-ExecBench problem needs {layout.WORKLOADS} beside this file")


def _check_case(op: Op, case: Case) -> None:
    axis_sizes(read_definition(op.path), case)
    uuids = [each[UUID] for each in op.benchmark if UUID in each]
    if UUID in case and case[UUID] not in uuids:
        raise unknown("workload", str(case[UUID]), map(str, uuids))


def _impls(op: Op) -> dict[str, Path]:
    found = {_BASELINE: op.path}
    for path in matching.own_solutions(op.path):
        names = (path.stem, path.name, str(path))
        found[encodable(next(name for name in names if name not in found))] = path
    return found


def _problem_of(impl: Path) -> Path | None:
    """A solution in SOL-ExecBench's layout lies in its problem's folder, and needs no looking up."""
    root, name = layout.trace_root(in_real_folder(impl), "solutions"), matching.header(impl).definition
    found = layout.definitions_in(root) if root and name else []
    # The file is nearly always named for its definition, and another one may be broken.
    found.sort(key=lambda path: path.stem != name)
    return next((path for path in found if read_definition(path).name == name), None)


def _packed_sources(path: Path) -> dict[Path, bytes] | None:
    if not matching.header(path).is_solution:
        return None
    try:
        return {path.parent / name: text for name, text in source_texts(read_solution(path), path).items()}
    except UserError:  # The worker reports it in the solution's own rows.
        return {}


SOL = Format(
    title="SOL-ExecBench or flashinfer-bench",
    loader="kbench.problems.sol.load",
    impls=_impls,
    impls_in=matching.impls_in,
    impl_suffixes=(".py", ".json"),
    packed_sources=_packed_sources,
    problem_at=_problem_at,
    problem_of=_problem_of,
    problems_in=_problems_in,
    check_target=_check_target,
    check_case=_check_case,
    solutions_in=matching.solutions_in,
)
