"""Where the files lie. SOL-ExecBench has a folder for each problem, and flashinfer-bench one for each kind of file."""

from pathlib import Path

from kbench.problems.files import natural_order
from kbench.system.paths import is_file, is_folder

DEFINITION = "definition.json"
WORKLOADS = "workload.jsonl"


def is_problem_folder(folder: Path) -> bool:
    return is_file(folder / DEFINITION) and is_file(folder / WORKLOADS)


def is_trace_root(folder: Path) -> bool:
    return is_folder(folder / "definitions") and is_folder(folder / "workloads")


def trace_root(path: Path, kind: str = "definitions") -> Path | None:
    """That of flashinfer-bench's files, if the path is its folder of that kind or lies in it."""
    if path.name == DEFINITION and is_problem_folder(path.parent):
        return None
    folders = (path, *path.parents)
    return next((each.parent for each in folders if each.name == kind and is_trace_root(each.parent)), None)


def definitions_in(folder: Path) -> list[Path]:
    if is_trace_root(folder):
        return files_under(folder / "definitions", ".json")
    if trace_root(folder.resolve()):
        return files_under(folder, ".json")
    found = [*folder.glob(f"[!._]*/{DEFINITION}"), *folder.glob(f"[!._]*/[!._]*/{DEFINITION}")]
    return sorted((path for path in found if is_problem_folder(path.parent)), key=natural_order)


def workload_files(definition: Path, name: str) -> list[Path]:
    if not (root := trace_root(definition)):
        return [definition.with_name(WORKLOADS)]
    files = files_under(root / "workloads", ".jsonl")
    return [path for path in files if path.stem == name] or files


def files_under(folder: Path, *suffixes: str) -> list[Path]:
    """At any depth, without helpers and hidden files."""
    depth = len(folder.parts)
    found = (path for path in folder.rglob("*") if path.suffix in suffixes)
    wanted = (path for path in found if not any(part[0] in "_." for part in path.parts[depth:]))
    return sorted(filter(is_file, wanted), key=natural_order)
