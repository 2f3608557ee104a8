"""Turn a command's targets, `--impl` and `--case` into ops, impls and cases."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import Struct

from kbench.catalog.cases import MAX_CASES, parse_assignments
from kbench.catalog.document import read_document
from kbench.catalog.files import shown
from kbench.catalog.gpu_mode import TASK
from kbench.catalog.impls import Impl, board_named, load_impl
from kbench.catalog.kernel_bench import is_solution, load_model_problem, problems_in, solutions_in
from kbench.catalog.op import Op
from kbench.catalog.ops import load_op, op_files, problem_at
from kbench.catalog.suites import SuiteFile, suite_files, suite_path
from kbench.errors import UserError, unknown
from kbench.records.schema import Case
from kbench.records.store import is_file, is_folder
from kbench.text import encodable

# An index stays unresolved until the device is known, since the CPU has a list of cases of its own.
Pick = Case | int


@dataclass(frozen=True)
class Selection:
    op: Op
    impls: list[Impl]
    picks: list[Pick]
    # No impl was named, so these are all that were found.
    whole: bool = False
    # One of a folder of KernelBench problems. Its impls are named for their folders of solutions.
    in_set: bool = False


class _SuiteEntry(Struct):
    impls: list[str] = []
    cases: list[int | str | dict[str, Any]] = []


def select(targets: Sequence[str], impls: Sequence[str], specs: Sequence[str]) -> list[Selection]:
    if len(specs) > MAX_CASES:
        raise UserError(f"{len(specs):,} cases were given, and the limit is {MAX_CASES:,}")
    chosen = [selection for target in targets for selection in _target(target)]
    _require_own_names(chosen)
    if impls and any(each.in_set for each in chosen):
        chosen = _with_solutions(chosen, impls)
    elif impls:
        chosen = _with_impls(chosen, impls)
    if specs:
        chosen = with_cases(chosen, specs)
    return named_apart(chosen)


def resolve_picks(selection: Selection, *, on_gpu: bool) -> list[Case]:
    listed = selection.op.timed_cases(on_gpu=on_gpu)
    for pick in selection.picks:
        if isinstance(pick, int) and pick >= len(listed):
            raise UserError(
                f"case {pick} is out of range: {selection.op.name} has cases 0 to {len(listed) - 1} on the "
                f"{'GPU' if on_gpu else 'CPU'}. See `kbench list {selection.op.name}`."
            )
    return [listed[pick] if isinstance(pick, int) else pick for pick in selection.picks] or listed


def cases_named(ops: Iterable[str], specs: Sequence[str], *, on_gpu: bool) -> dict[str, list[Case]]:
    """What `--case` means among stored rows."""
    chosen = with_cases([Selection(load_op(op), [], []) for op in ops if op in op_files()], specs)
    return {each.op.name: resolve_picks(each, on_gpu=on_gpu) for each in chosen}


def find_impl(op: Op, written: str, folder: Path = Path()) -> Impl:
    """An impl by name, or by a path that is relative to `folder`."""
    if is_path(written):
        path = folder / Path(written).expanduser()
        in_problem = op.sources[0].parent / written
        return _impl_at(in_problem if op.kind == "gpumode" and not is_file(path) and is_file(in_problem) else path)
    files = op.impls()
    if written not in files:
        raise unknown(f"{op.name} impl", written, files)
    return load_impl(written, files[written])


def is_path(written: str) -> bool:
    return written.endswith(".py") or "/" in written


def op_of_file(path: Path) -> str | None:
    """As a target. A file in impls/OP/ is that op's, whatever its text says."""
    ops, folders = op_files(), path.resolve().parents
    by_folder = next((folder.name for folder in folders if folder.name in ops), None)
    if len(folders) > 1 and (folders[1].name, folders[0].name) == ("impls", by_folder):
        return by_folder
    # The line is often a little off: vectorsum_py for vectorsum_v2.
    board = (is_file(path) and board_named(path)) or ""
    by_board = next((name for name in (board, re.sub(r"([_-](v2|py|dev))+$", "", board)) if name in ops), None)
    return by_board or (shown(folders[0]) if is_file(folders[0] / TASK) else by_folder)


def _target(target: str) -> list[Selection]:
    ops, suites = op_files(), suite_files()
    if target.rstrip("/") in ops:
        return [_whole_op(load_op(target.rstrip("/")))]
    if path := suite_path(target):
        return _suite(path)
    path = Path(target).expanduser()
    if target and (problem := problem_at(path)):
        return [_whole_op(problem)]
    if target and is_folder(path):
        return _folder(path)
    if not is_path(target):
        raise unknown("op or suite", target, [*ops, *suites])
    impl = _impl_at(path)
    op = op_of_file(impl.path)
    if op is None and is_solution(impl.path):
        raise UserError(f"{target}: a KernelBench solution needs its problem. Run `kbench run PROBLEM --impl FILE`.")
    if op is None:
        board = f" The board that it names, {name}, is no op here." if (name := board_named(impl.path)) else ""
        raise UserError(
            f"{target}: cannot tell which op this implements.{board} Run `kbench run OP --impl FILE`, "
            f"or keep the file in a folder named for its op ({', '.join(ops)})."
        )
    return [Selection(load_op(op), [impl], [])]


def _folder(path: Path) -> list[Selection]:
    if path.resolve().name in op_files() and path.resolve().parent.name in ("suites", "impls"):
        return [_whole_op(load_op(path.resolve().name))]
    if problems := problems_in(path):
        return [replace(_whole_op(load_model_problem(each)), in_set=True) for each in problems]
    inner = next((shown(task.parent) for task in sorted(path.glob(f"*/{TASK}"))), None)
    hint = f" Name one problem, such as {inner}." if inner else ""
    raise UserError(f"{shown(path)}: this folder has neither a {TASK} nor KernelBench problems.{hint}")


def _whole_op(op: Op) -> Selection:
    files = sorted(op.impls().items(), key=lambda item: item[0] != op.baseline)
    return Selection(op, [load_impl(*item) for item in files], [], whole=op.kind == "own")


def _require_own_names(chosen: Sequence[Selection]) -> None:
    first: dict[str, Op] = {}
    for op in (each.op for each in chosen):
        if first.setdefault(op.name, op).target != op.target:
            raise UserError(f"{first[op.name].target} and {op.target} would share the name {op.name}. Run them apart.")


def _impl_at(path: Path) -> Impl:
    if not is_file(path):
        raise UserError(f"{shown(path)}: no such file")
    return load_impl(encodable(path.stem), path.parent.resolve() / path.name)


def _suite(path: Path) -> list[Selection]:
    document = read_document(path)
    names = document.record([], SuiteFile).ops
    chosen = []
    for name in names:
        op = load_op(name) if name in op_files() else problem_at(path.parent / name)
        if op is None:
            raise document.error(["ops", name], unknown("op", name, op_files()))
        entry, whole = document.record(["ops", name], _SuiteEntry), _whole_op(op)
        impls, picks = [], []
        try:
            for index, written in enumerate(entry.impls):
                where = ("impls", index)
                impls.append(find_impl(op, written, path.parent))
            for index, case in enumerate(entry.cases):
                where = ("cases", index)
                if index == MAX_CASES:
                    raise UserError(f"more than the limit of {MAX_CASES:,} cases")
                picks.append(op.case(case) if isinstance(case, dict) else _pick(op, str(case)))
        except UserError as error:
            raise document.error(["ops", name, *where], error) from None
        chosen.append(Selection(op, _with_model(op, impls) or whole.impls, picks, whole=whole.whole and not impls))
    return chosen if names else [_whole_op(load_op(name)) for name in op_files()]


def _with_impls(chosen: list[Selection], impls: Sequence[str]) -> list[Selection]:
    ops = {selection.op.name: selection.op for selection in chosen}
    wanted: dict[str, list[Impl]] = {name: [] for name in ops}
    for written in impls:
        if len(ops) == 1:
            owners = list(ops)
        elif is_path(written):
            owners = [name for name in ops if ops[name].target == op_of_file(_impl_at(Path(written)).path)]
            if not owners:
                raise UserError(f"{written}: cannot tell which of {', '.join(ops)} this implements. Name one op.")
        else:
            owners = [name for name in ops if written in ops[name].impls()]
            if not owners:
                raise unknown("impl", written, (impl for op in ops.values() for impl in op.impls()))
        for name in owners:
            wanted[name].append(find_impl(ops[name], written))
    return [
        replace(selection, impls=_with_model(selection.op, wanted[selection.op.name]), whole=False)
        for selection in chosen
        if wanted[selection.op.name]
    ]


def _with_model(op: Op, impls: list[Impl]) -> list[Impl]:
    """A KernelBench solution's figure is its speed-up over Model."""
    if op.kind != "kernelbench" or not impls or any(impl.path == op.path for impl in impls):
        return impls
    return [load_impl(op.baseline, op.path), *impls]


def _with_solutions(chosen: list[Selection], folders: Sequence[str]) -> list[Selection]:
    if not all(each.in_set for each in chosen):
        raise UserError("a folder of KernelBench problems cannot go with other targets when --impl is given")
    found: dict[Path, dict[str, Path]] = {each.op.path: {} for each in chosen}
    paths = [Path(folder).expanduser().resolve() for folder in folders]
    for path in paths:
        if not is_folder(path):
            raise UserError(f"--impl {shown(path)}: a folder of problems takes a folder of solutions")
        if any(other.name == path.name and other != path for other in paths):
            raise UserError(f"--impl {shown(path)}: another folder of solutions has that name too. Rename one.")
        for problem, solutions in solutions_in(path, list(found)).items():
            found[problem] |= solutions
    return [
        replace(each, impls=_with_model(each.op, [load_impl(*item) for item in found[each.op.path].items()]))
        for each in chosen
    ]


def with_cases(chosen: list[Selection], specs: Sequence[str]) -> list[Selection]:
    """Each spec goes to the ops that have its parameters."""
    picks: list[list[Pick]] = [[] for _ in chosen]
    for spec in specs:
        names: set[str] = set()
        with contextlib.suppress(UserError):
            names = set(parse_assignments(spec)) - {"seed"}
        known = [len(names & set(selection.op.params)) for selection in chosen]
        for selection, own, count in zip(chosen, picks, known, strict=True):
            if count == max(known):
                try:
                    own.append(_pick(selection.op, spec))
                except UserError as error:
                    raise UserError(f"--case '{spec}' for {selection.op.name}: {error}") from None
    return [replace(selection, picks=own) for selection, own in zip(chosen, picks, strict=True) if own]


def _pick(op: Op, spec: str) -> Pick:
    spec = spec.strip()
    if spec.lower() == "last":
        return -1
    if re.fullmatch(r"[0-9]{1,18}", spec):
        return int(spec)
    given = parse_assignments(spec)
    if "seed" not in op.params:
        # The board's case lines end in a seed. Here every call has its own, drawn from --seed.
        given.pop("seed", None)
    return op.case(given)


def named_apart(chosen: list[Selection]) -> list[Selection]:
    """old/kernel.py and new/kernel.py must not share a row."""
    paths: dict[str, set[Path]] = {}
    for selection in chosen:
        paths.setdefault(selection.op.name, set()).update(impl.path for impl in selection.impls)

    def name(op: Op, path: Path) -> str:
        if found := next((name for name, file in op.impls().items() if file == path), None):
            return found
        tails = ("/".join(path.with_suffix("").parts[-depth:]) for depth in range(1, len(path.parts) + 1))
        others = [other.with_suffix("").as_posix() for other in paths[op.name] - {path, op.path}]
        return next((tail for tail in tails if not any(other.endswith(f"/{tail}") for other in others)), str(path))

    return [
        each
        if each.in_set
        else replace(each, impls=[replace(impl, name=encodable(name(each.op, impl.path))) for impl in each.impls])
        for each in chosen
    ]
