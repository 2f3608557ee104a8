"""KernelBench problem files, folders of them, and the solutions that go with them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from kbench.errors import UserError
from kbench.problems.files import files_in
from kbench.problems.op import Format, Op
from kbench.records.results import group_by
from kbench.system.paths import in_real_folder, is_file, shown
from kbench.system.reading import read_bytes
from kbench.text import encodable

_LEVEL = re.compile(r"level_?(\d+)")
_NUMBER = re.compile(r"(\d+)(?:_|$)")
# The names that KernelBench's own generator gives.
_SAMPLE = re.compile(r"level_(\d+)_problem_(\d+)_sample_(\d+)_kernel")


def _is_problem(path: Path) -> bool:
    return path.suffix == ".py" and is_file(path) and _defines(path, "Model") and _defines(path, "get_inputs")


def _is_solution(path: Path) -> bool:
    return _defines(path, "ModelNew")


def _check_target(path: Path) -> None:
    # A solution often carries a copy of its problem, and would then be passed without being run.
    if path.suffix == ".py" and is_file(path) and _is_solution(path):
        raise UserError(f"{path}: a KernelBench solution needs its problem. Run `kbench run PROBLEM --impl FILE`.")


def _problem_at(path: Path) -> Op | None:
    if not _is_problem(path):
        return None
    path = in_real_folder(path)
    name = f"{path.parent.name}/{path.stem}" if _LEVEL.fullmatch(path.parent.name) else path.name
    return Op(
        format=KERNELBENCH,
        name=encodable(name),
        path=path,
        target=shown(path),
        files=(path,),
        inputs=("data",),
        in_place=("data",),
        baseline="Model",
        benchmark=[{}],
    )


def _problems_in(folder: Path) -> list[Path]:
    # Solutions often carry a copy of their problem.
    found = [path for path in _python_files(folder) if _is_problem(path) and not _is_solution(path)]
    return sorted(found, key=lambda path: (path.parent, _number(path) or 0, path.name))


def _solutions_in(folder: Path, problems: Sequence[Path]) -> dict[Path, dict[str, Path]]:
    """For each problem, its solutions by the name of the entry that they belong to."""
    found: dict[Path, dict[str, Path]] = {problem: {} for problem in problems}
    by_name, by_number = group_by(problems, lambda each: each.name), group_by(problems, _number)
    for path in _python_files(folder):
        sample = _SAMPLE.fullmatch(path.stem)
        level, number = (int(sample[1]), int(sample[2])) if sample else (_level(path), _number(path))
        numbered = [] if number is None else by_number.get(number, [])
        owners = _in_level(level, by_name.get(path.name, [])) or _in_level(level, numbered)
        if path in found or not owners:
            continue
        if len(owners) > 1:
            raise UserError(f"{shown(path)}: may solve {shown(owners[0])} or {shown(owners[1])}. Give it that name.")
        entry = encodable(folder.name + (f" sample {int(sample[3])}" if sample and int(sample[3]) else ""))
        if other := found[owners[0]].get(entry):
            raise UserError(f"{shown(other)} and {shown(path)} both solve {shown(owners[0])}. Keep one in the folder.")
        found[owners[0]][entry] = path
    if not any(found.values()):
        raise UserError(
            f"{shown(folder)}: no file there solves one of these problems. Name a solution as its problem is named, "
            "or start its name with the problem's number."
        )
    return found


def _in_level(level: int | None, problems: Sequence[Path]) -> list[Path]:
    return [each for each in problems if level is None or _level(each) in (None, level)]


def _impls_in(op: Op, folder: Path) -> list[Path]:
    """Candidates are often just numbered, so only a name that is surely another problem's leaves a file out."""
    others = {path.name for path in files_in(op.path.parent, ".py")} - {op.path.name}

    def is_anothers(path: Path) -> bool:
        if sample := _SAMPLE.fullmatch(path.stem):
            return _number(op.path) not in (None, int(sample[2])) or not _in_level(int(sample[1]), [op.path])
        return path.name in others and _is_only_a_problem(op.path.with_name(path.name))

    return [path for path in files_in(folder, ".py") if not is_anothers(path)]


def _is_only_a_problem(path: Path) -> bool:
    try:
        return _is_problem(path) and not _is_solution(path)
    except UserError:  # A candidate that cannot be read has a row for that.
        return False


def _python_files(folder: Path) -> Iterator[Path]:
    for path in sorted([*folder.glob("[!._]*.py"), *folder.glob("[!._]*/[!._]*.py")]):
        if is_file(path):
            yield path


def _defines(path: Path, name: str) -> bool:
    """By the text, so that a file with a syntax error still gets its row."""
    return bool(re.search(rf"^(?:(?:class|def)\s+{name}\b|{name}\s*=)".encode(), read_bytes(path), re.MULTILINE))


def _level(path: Path) -> int | None:
    match = _LEVEL.fullmatch(path.parent.name)
    return int(match[1]) if match else None


def _number(path: Path) -> int | None:
    match = _NUMBER.match(path.stem)
    return int(match[1]) if match else None


KERNELBENCH = Format(
    title="KernelBench",
    loader="kbench.problems.kernelbench.load",
    impls=lambda op: {op.baseline: op.path},
    impls_in=_impls_in,
    constructs=("Model", "ModelNew"),
    problem_at=_problem_at,
    problems_in=_problems_in,
    check_target=_check_target,
    solutions_in=_solutions_in,
)
