"""Impl files, and what they declare that they need."""

import ast
import glob
import re
from dataclasses import dataclass, replace
from pathlib import Path

from kbench.devices.nvidia.tools import find_tool
from kbench.errors import UserError
from kbench.problems.files import named_files, parse_python
from kbench.problems.later_ops import is_taken_by_project
from kbench.problems.modules import module_of
from kbench.records.failure import Rejected
from kbench.records.schema import REFERENCE_IMPLS
from kbench.system.paths import BUILTIN_ROOT, in_real_folder, is_file, shown
from kbench.system.reading import read_bytes
from kbench.text import encodable

_POPCORN = re.compile(rb"^(?:#|//) ?!POPCORN[ \t]+leaderboard[ \t]+([\w-]+)", re.MULTILINE | re.IGNORECASE)
_NEEDS = re.compile(r"gpu|triton|nvcc|sm_(\d+)(\+?)")


@dataclass(frozen=True)
class Impl:
    name: str
    path: Path
    summary: str
    needs: str | None
    # The function that is called in place of custom_kernel, and the module by which the file was named.
    entry: str | None = None
    module: str | None = None
    # Its file cannot be read, or declares nonsense. Its worker says so in its rows.
    broken: bool = False

    def as_written(self) -> str:
        """What names it after --impl, wherever it lies."""
        path = shown(self.path)
        if self.entry:
            return f"{self.module or path}:{self.entry}"
        return path if path.endswith(".py") or "/" in path else f"./{path}"


def impl_files(op: str) -> dict[str, Path]:
    return named_files(f"impls/{glob.escape(op)}/*.py", builtin=not is_taken_by_project(op))


def reference_impls() -> dict[str, Path]:
    """Every op has these on request. Each file's wrap() gets the op's reference."""
    return {name: BUILTIN_ROOT / "impls" / "_reference" / f"{name}.py" for name in REFERENCE_IMPLS}


def load_impl(name: str, path: Path, entry: str | None = None, module: str | None = None) -> Impl:
    """Read the declarations without running the file: its imports may fail just where it has to be skipped."""
    impl = Impl(name, path, "", None, entry, module)
    # A library was not written for kbench, and may have a NEEDS that means something else.
    if module or (entry and module_of(path)):
        return impl
    try:
        tree = parse_python(read_bytes(path))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        # The worker's import reports this in the impl's own row, so that it costs no other impl its results.
        return impl
    return replace(impl, summary=(ast.get_docstring(tree) or "").partition("\n")[0], needs=_needs(tree, path))


def load_candidate(name: str, path: Path, entry: str | None = None, module: str | None = None) -> Impl:
    """One of many, which must not stop the command."""
    try:
        return load_impl(name, path, entry, module)
    except UserError:
        return Impl(name, path, "", None, entry, module, broken=True)


def require_loadable(path: Path, entry: str | None, module: str | None) -> None:
    """In a worker, for what `load_candidate` has let through."""
    try:
        load_impl("", path, entry, module)
    except UserError as error:
        raise Rejected("error", str(error)) from None


def impl_at(path: Path, entry: str | None = None) -> Impl:
    if not is_file(path):
        raise UserError(f"{shown(path)}: no such file")
    name = f"{path.stem}:{entry}" if entry else path.stem
    return load_impl(encodable(name), in_real_folder(path), entry)


def leaderboard_named(path: Path) -> str | None:
    """The leaderboard that a GPU MODE submission says it is for."""
    try:
        match = _POPCORN.search(read_bytes(path))
    except UserError:  # Loading the impl reports that.
        return None
    return match[1].decode().lower() if match else None


def unmet_need(impl: Impl, arch: str | None, *, interpreting: bool) -> str | None:
    """Why the impl cannot run on a GPU of this architecture (None for the CPU), if it cannot."""
    if impl.needs is None or (impl.needs == "triton" and interpreting):
        return None
    if arch is None:
        return "needs a GPU"
    if impl.needs == "nvcc" and find_tool("nvcc") is None:
        return "needs nvcc; see `kbench doctor`"
    match = _NEEDS.fullmatch(impl.needs)
    assert match
    if match[1] is None:
        return None
    wanted, present = int(match[1]), int(arch.removeprefix("sm_"))
    return None if present == wanted or (match[2] and present > wanted) else f"needs {impl.needs}; this GPU is {arch}"


def _needs(module: ast.Module, path: Path) -> str | None:
    for node in module.body:
        match node:
            case ast.Assign([ast.Name("NEEDS")], value) | ast.AnnAssign(ast.Name("NEEDS"), _, value):
                written = value.value if isinstance(value, ast.Constant) else None
                if not isinstance(written, str) or not _NEEDS.fullmatch(written):
                    raise UserError(
                        f'{shown(path)}, line {node.lineno}: NEEDS must be "gpu", "triton", "nvcc", '
                        'or an architecture such as "sm_90" or "sm_80+"'
                    )
                return written
    return None
