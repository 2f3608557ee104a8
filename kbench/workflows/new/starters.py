"""`kbench new`: write an op or an impl that runs at once."""

import ast
import contextlib
import keyword
import os
import re
from collections.abc import Iterable
from pathlib import Path
from string import Template

from kbench.errors import UserError
from kbench.problems.formats import load_op
from kbench.problems.impls import impl_files
from kbench.problems.later_ops import is_later_op
from kbench.problems.op import Op
from kbench.records.labels import RUN_NAMES
from kbench.selection.suites import suite_files
from kbench.system.paths import BUILTIN_ROOT
from kbench.system.project import in_root
from kbench.system.reading import read_bytes
from kbench.text import StrEnum

_TEMPLATES = Path(__file__).with_name("templates")
# A file of one of these names would be imported in place of the module, by every impl beside it.
_MODULES = ("reference", "task", "utils", "cuda", "nvidia")
# What the starters' custom_kernel uses, and the names that linters take for digits.
_TAKEN = ("data", "outs", "answer", "ref_kernel", "copied", "isinstance", "tuple", "map", "l", "I", "O")

Files = dict[Path, str]


class Language(StrEnum):
    torch = "torch"
    triton = "triton"
    cuda = "cuda"


def write_starter(name: str, lang: Language) -> list[Path]:
    """`name` is a new op, or OP/IMPL for a new impl."""
    op, slash, impl = name.partition("/")
    if slash and (not op or op.startswith((".", "~")) or "/" in impl):
        raise UserError(f"'{name}' is a path. Give NAME or OP/IMPL: the files go under suites/ and impls/.")
    files = _new_impl(op, impl, lang) if slash else _new_op(op, lang)
    _write(files)
    return list(files)


def _new_op(name: str, lang: Language) -> Files:

    _check_name("op", name, RUN_NAMES)
    files = {in_root("suites", name, file): _template(file) for file in ("op.py", "cases.toml")}
    files |= _starter(in_root("impls", name, "torch.py"), "add", Language.torch)
    if lang != Language.torch:
        files |= _starter(in_root("impls", name, "starter.py"), "add", lang)
    _check_free(files)
    if (BUILTIN_ROOT / "suites" / name / "op.py").exists() and not is_later_op(name):
        raise UserError(
            f"{name} would hide the built-in op. Choose another name, or add an impl: kbench new {name}/mine"
        )
    if name in suite_files():
        raise UserError(f"{name} would hide the suite of that name. Choose another.")
    return files


def _new_impl(op_name: str, name: str, lang: Language) -> Files:

    op = load_op(op_name)
    if op.format.foreign:
        raise UserError(f"{op_name} is a problem in another format. Write its solution as that format has it.")
    _check_name("impl", name, (*RUN_NAMES, *_MODULES))
    files = _starter(in_root("impls", op.name, f"{name}.py"), "add" if _is_as_written(op) else "any", lang, op.inputs)
    _check_free(files)
    if name in impl_files(op.name):
        raise UserError(f"{op.name}/{name} would hide the built-in impl. Choose another name.")
    return files


def _check_name(kind: str, name: str, reserved: Iterable[str]) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise UserError(f"'{name}' cannot name an {kind}: use up to 64 letters, digits, _ and -, with no _ or - first")
    if name in reserved or keyword.iskeyword(name):
        raise UserError(f"'{name}' cannot name an {kind}: it is a reserved word. Try my_{name}.")


def _is_as_written(op: Op) -> bool:
    """Whether the op still adds two vectors, whatever became of its comments and its cases."""

    try:
        return ast.dump(ast.parse(read_bytes(op.path))) == ast.dump(ast.parse(_template("op.py")))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False


def _starter(path: Path, kind: str, lang: Language, inputs: Iterable[str] = ()) -> Files:
    names: list[str] = []
    for written in inputs:
        name = re.sub(r"\W|^(?=\d|$)", "_", written, flags=re.ASCII)
        while keyword.iskeyword(name) or name in (*_TAKEN, *names):
            name += "_"
        names.append(name)
    unpacked = ", ".join([*names, "*outs"]) if names else "*outs,"
    files = {path: Template(_template(f"{kind}_{lang}.py")).substitute(unpacked=unpacked)}
    if lang == Language.cuda:
        files[path.with_suffix(".cu")] = _template(f"{kind}_cuda.cu")
    return files


def _template(name: str) -> str:
    return (_TEMPLATES / f"{name}.in").read_text(encoding="utf-8")


def _check_free(files: Files) -> None:
    for path in files:
        if os.path.lexists(path):
            raise UserError(f"{path} exists already. Nothing was written.")
        for folder in path.parents:
            if os.path.lexists(folder) and not folder.is_dir():
                raise UserError(f"{folder} is not a folder. Nothing was written.")


def _write(files: Files) -> None:
    """All of them or none: half an op would be refused when the command is given again."""
    with contextlib.ExitStack() as undo:
        for path, text in files.items():
            try:
                for folder in reversed(path.parents):
                    if not folder.is_dir():
                        folder.mkdir()
                        undo.callback(folder.rmdir)
                with path.open("x", encoding="utf-8") as file:
                    undo.callback(path.unlink)
                    file.write(text)
            except OSError as error:
                raise UserError(f"cannot write {path}: {error.strerror}. Nothing was written.") from None
        undo.pop_all()
