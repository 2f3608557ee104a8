"""A GPU MODE problem folder, read through its task.yml."""

import json
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from kbench.errors import UserError
from kbench.problems.cases import MAX_CASES, Param, loose_value
from kbench.problems.files import read_bytes, shown
from kbench.problems.op import Op
from kbench.records.schema import Case, RankingRule
from kbench.records.store import is_file
from kbench.text import encodable

TASK = "task.yml"


class _File(Struct):
    name: str
    source: str


class _Task(Struct):
    """The board's own keys are many, and the others say nothing that matters here."""

    files: list[_File]
    benchmarks: list[dict[str, Any]]
    tests: list[dict[str, Any]] | None = None
    lang: str = "py"
    description: str | None = None
    ranking_by: RankingRule = "last"
    multi_gpu: bool | Literal["false", "False"] = False


def board_problems_in(folder: Path) -> list[Path]:
    return [task.parent for task in sorted(folder.glob(f"*/{TASK}"))]


def load_board_problem(path: Path) -> Op:
    task, folder = _read_task(path), path.parent.resolve()
    if task.multi_gpu is True:
        raise UserError(f"{shown(path)}: this problem runs on several GPUs at once, and kbench times one card alone")
    if task.lang != "py":
        raise UserError(f"{shown(path)}: `lang` is {task.lang}, and kbench runs the board's Python problems only")
    if not 0 < len(task.benchmarks) <= MAX_CASES or len(task.tests or []) > MAX_CASES:
        raise UserError(f"{shown(path)}: `benchmarks` needs a case, and a list may have at most {MAX_CASES:,}")
    modules = _modules(task, path)
    benchmark, test = ([_case(each, path) for each in cases] for cases in (task.benchmarks, task.tests or []))
    listed = [*benchmark, *test]
    return Op(
        name=encodable(f"{folder.parent.name}/{folder.name}"),
        path=modules["reference"],
        target=shown(folder),
        sources=(folder / path.name, *modules.values()),
        kind="gpumode",
        description=(task.description or "").strip().partition("\n")[0],
        inputs=("data",),
        in_place=("data",),
        baseline="reference",
        params={name: Param(value) for case in reversed(listed) for name, value in case.items()},
        test=test,
        benchmark=benchmark,
        modules=modules,
        seeded=any("seed" in case for case in task.benchmarks),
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
        raise UserError(f"{shown(path)}: not valid YAML: {str(error).partition(chr(10))[0]}") from None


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
    """As the board hands it over: through text, in which a boolean stays a word. Each call has a seed of its own."""
    try:
        return {
            name: json.dumps(value) if isinstance(value, list) else loose_value(str(value))
            for name, value in written.items()
            if name != "seed"
        }
    except (TypeError, ValueError) as error:
        raise UserError(f"{shown(path)}: a case holds a list that is not of plain values: {error}") from None
