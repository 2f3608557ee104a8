"""A solution's JSON file: its sources, and how to build and call them."""

import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from kbench.errors import UserError
from kbench.problems.sol.definition import Name
from kbench.problems.sol.documents import as_record, parsed
from kbench.system.paths import is_file, shown
from kbench.system.reading import read_bytes

COMPILED = (".cu", ".cpp", ".cc", ".cxx", ".c")
_CPP_LANGUAGES = ("cuda_cpp", "cutlass", "cudnn", "cublas", "cuda", "cpp")
_PYTHON_LANGUAGES = ("pytorch", "python", "triton", "cute_dsl", "cutile", "cudnn_frontend", "tilelang")
# ninja and the shell give the others a meaning.
_PLAIN_PATH = re.compile(r"[\w.+@=, /-]+")
_LONGEST_NAME = 200


class Source(Struct):
    path: Name
    # Without any, it is that of the file beside the solution.
    content: str | None = None


class CompileOptions(Struct):
    cflags: list[str] = []
    cuda_cflags: list[str] = field(default_factory=lambda: ["-O3", "--use_fast_math"])
    ld_flags: list[str] = field(default_factory=lambda: ["-lcuda"])


class Spec(Struct):
    entry_point: str
    # SOL-ExecBench has the first, and flashinfer-bench the second.
    languages: list[str] = []
    language: str | None = None
    dependencies: list[str] = []
    destination_passing_style: bool = True
    binding: Literal["torch", "tvm-ffi"] | None = None
    compile_options: CompileOptions | None = None

    @property
    def all_languages(self) -> list[str]:
        return self.languages or ([self.language] if self.language else [])

    @property
    def is_cpp(self) -> bool:
        return any(each in _CPP_LANGUAGES for each in self.all_languages)

    @property
    def uses_tvm_ffi(self) -> bool:
        return self.is_cpp and (self.binding == "tvm-ffi" or (self.binding is None and not self.languages))

    @property
    def file(self) -> PurePosixPath:
        return PurePosixPath(self.entry_point.partition("::")[0])

    @property
    def function(self) -> str:
        return self.entry_point.partition("::")[2]


class Solution(Struct):
    definition: Name
    spec: Spec
    sources: Annotated[list[Source], Meta(min_length=1)]


def read_solution(path: Path) -> Solution:
    place = shown(path)
    solution = as_record(parsed(read_bytes(path), place), Solution, place)
    if cause := _path_problem(solution.sources) or _spec_problem(solution):
        raise UserError(f"{place}: {cause}")
    return solution


def source_texts(solution: Solution, path: Path) -> dict[PurePosixPath, bytes]:
    def text(source: Source) -> bytes:
        beside = path.parent / source.path
        if not source.content and is_file(beside):
            return read_bytes(beside)
        if source.content is None:
            raise UserError(f"{shown(path)}: {source.path} has no `content`, and no such file lies beside it")
        return source.content.encode()

    return {PurePosixPath(each.path): text(each) for each in solution.sources}


def _path_problem(sources: list[Source]) -> str | None:
    seen: set[PurePosixPath] = set()
    for source in sources:
        path = PurePosixPath(source.path)
        if path.is_absolute() or ".." in path.parts or not path.parts:
            return f"the source path {source.path!r} must be relative, and stay inside the solution's folder"
        if not _PLAIN_PATH.fullmatch(source.path):
            return f"the source path {source.path!r} may hold only letters, digits, spaces and _ . + @ = , - /"
        if any(len(part.encode()) > _LONGEST_NAME for part in path.parts) or len(source.path) > 4 * _LONGEST_NAME:
            return f"the source path {source.path[:40]!r}... is too long"
        if path in seen:
            return f"two sources have the path {path}"
        seen.add(path)
    both = min(seen & {folder for path in seen for folder in path.parents}, default=None)
    return f"{both} is both a source and a folder of sources" if both else None


def _spec_problem(solution: Solution) -> str | None:
    spec, known = solution.spec, (*_PYTHON_LANGUAGES, *_CPP_LANGUAGES)
    if not spec.all_languages:
        return "`spec` names no language"
    if other := next((each for each in spec.all_languages if each not in known), None):
        return f"unknown language '{other}'. Choose from: {', '.join(known)}"
    if spec.is_cpp and any(each in _PYTHON_LANGUAGES for each in spec.all_languages):
        return f"the languages {', '.join(spec.all_languages)} mix Python and C++"
    if not spec.function.isidentifier():
        return f"the entry point {spec.entry_point!r} is not of the form FILE::FUNCTION"
    if spec.file not in (PurePosixPath(each.path) for each in solution.sources):
        return f"the entry point's file {spec.file} is not among the sources"
    if spec.is_cpp == (spec.file.suffix == ".py"):
        return f"the entry point's file {spec.file} is not in its language, {spec.all_languages[0]}"
    return None
