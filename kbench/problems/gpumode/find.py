"""A GPU MODE problem folder, read through its task.yml."""

import json
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from kbench.errors import UserError
from kbench.problems.cases import MAX_CASES, Param, loose_value
from kbench.problems.op import Format, Op
from kbench.records.schema import Case, RankingRule
from kbench.system.paths import is_file, shown
from kbench.system.reading import read_bytes
from kbench.text import encodable, first_line

_TASK = "task.yml"


class _File(Struct):
    name: str
    source: str


class _Task(Struct):
    """The keys that matter here. A task.yml has many more."""

    files: list[_File]
    benchmarks: list[dict[str, Any]]
    tests: list[dict[str, Any]] | None = None
    lang: str = "py"
    description: str | None = None
    ranking_by: RankingRule = "last"
    multi_gpu: bool | Literal["false", "False"] = False


def _problems_in(folder: Path) -> list[Path]:
    return [task.parent for task in sorted(folder.glob(f"*/{_TASK}"))]


def _problem_at(path: Path) -> Op | None:
    task = path if path.suffix in (".yml", ".yaml") else path / _TASK
    return _read_problem(task) if is_file(task) else None


def _impls(op: Op) -> dict[str, Path]:
    submission = op.files[0].with_name("submission.py")
    return {op.baseline: op.path, **({"submission": submission} if submission.is_file() else {})}


def _read_problem(path: Path) -> Op:
    task, folder = _read_task(path), path.parent.resolve()
    if task.multi_gpu is True:
        raise UserError(f"{shown(path)}: this problem runs on several GPUs at once, and kbench times one GPU alone")
    if task.lang != "py":
        raise UserError(f"{shown(path)}: `lang` is {task.lang}, and kbench runs GPU MODE's Python problems only")
    if not 0 < len(task.benchmarks) <= MAX_CASES or len(task.tests or []) > MAX_CASES:
        raise UserError(f"{shown(path)}: `benchmarks` needs a case, and a list may have at most {MAX_CASES:,}")
    modules = _modules(task, path)
    benchmark, test = ([_case(each, path) for each in cases] for cases in (task.benchmarks, task.tests or []))
    listed = [*benchmark, *test]
    return Op(
        format=GPU_MODE,
        name=encodable(f"{folder.parent.name}/{folder.name}"),
        path=modules["reference"],
        target=shown(folder),
        files=(folder / path.name, *modules.values()),
        description=(task.description or "").strip().partition("\n")[0],
        inputs=("data",),
        in_place=("data",),
        baseline="reference",
        params={name: Param(value) for case in reversed(listed) for name, value in case.items()},
        test=test,
        benchmark=benchmark,
        modules=modules,
        impl_folder=folder,
        options=("seeded",) if any("seed" in case for case in task.benchmarks) else (),
        ranking_by=task.ranking_by,
    )


def _read_task(path: Path) -> _Task:
    import yaml

    try:
        return msgspec.convert(yaml.safe_load(read_bytes(path)), _Task)
    except msgspec.ValidationError as error:
        raise UserError(f"{shown(path)}: not a GPU MODE task: {error}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{shown(path)}{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"{shown(path)}: not valid YAML: {first_line(error)}") from None


def _modules(task: _Task, path: Path) -> dict[str, Path]:
    # kbench takes the place of the evaluator.
    wanted = [each for each in task.files if each.name.endswith(".py") and each.name != "eval.py"]
    modules = {each.name[:-3]: path.parent / each.source for each in wanted if each.source != "@SUBMISSION@"}
    if "reference" not in modules:
        raise UserError(f"{shown(path)}: `files` has no reference.py")
    for name, file in modules.items():
        if not is_file(file):
            raise UserError(f"{shown(path)}: `files` takes {name}.py from {shown(file)}, and there is no such file")
    return {name: file.resolve() for name, file in modules.items()}


def _case(written: dict[str, Any], path: Path) -> Case:
    """As GPU MODE hands it over: through text, in which a boolean stays a word. Each call has a seed of its own."""
    try:
        return {
            name: json.dumps(value) if isinstance(value, list) else loose_value(str(value))
            for name, value in written.items()
            if name != "seed"
        }
    except (TypeError, ValueError) as error:
        raise UserError(f"{shown(path)}: a case holds a list that is not of plain values: {error}") from None


GPU_MODE = Format(
    title="GPU MODE",
    loader="kbench.problems.gpumode.load",
    impls=_impls,
    problem_at=_problem_at,
    problems_in=_problems_in,
)
