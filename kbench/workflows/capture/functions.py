"""The functions that `--function` and `--reference` name."""

import re
from pathlib import Path

from kbench.errors import UserError
from kbench.problems.entry_points import entry_point
from kbench.problems.modules import find_module, missing_from_path, module_at, module_of
from kbench.records.capture import Found, Function
from kbench.system.paths import is_file, shown, typed_path

_OPERATOR = re.compile(r"(?:torch[.:]ops[.:])?aten(?:::?|\.)(\w+(?:\.\w+)?)")
_OTHER_OPERATOR = re.compile(r"torch[.:]ops[.:](\w+)\.([\w.]+)")


def locate(flag: str, written: str, beside: Path) -> Found:
    """`beside` is the folder that the script imports from first."""
    written = written.strip()
    if match := _OPERATOR.fullmatch(written):
        return Found(Function("torch", f"ops.aten.{match[1]}"), [])
    if match := _OTHER_OPERATOR.fullmatch(written):
        raise UserError(
            f"{flag} {written}: name the module that defines it too: MODULE:torch.ops.{match[1]}.{match[2]}"
        )
    if not (point := entry_point(written)):
        guess = ":".join(written.rsplit(".", 1))
        hint = f" Did you mean {guess}?" if entry_point(guess) else ""
        raise UserError(f"{flag} {written}: write package.module:NAME, FILE.py:NAME or aten::NAME.{hint}")
    if point.file:
        if not is_file(file := typed_path(point.file).resolve()):
            raise UserError(f"{flag} {written}: there is no file {shown(file)}")
        function = Function(module_of(file) or file.stem, point.entry, str(file))
        if not all(part.isidentifier() for part in function.module.split(".")):
            raise UserError(f"{flag} {written}: an op could not import {file.name}, whose name is no identifier")
    else:
        function = Function(point.module or "", point.entry)
        try:
            file = module_at(beside.joinpath(*function.module.split("."))) or find_module(function.module)
        except UserError as error:
            raise UserError(f"{flag} {written}: {error} You can also name its file, as in FILE.py:NAME.") from None
    return Found(function, missing_from_path(file, function.module))


def op_name(function: Function) -> str:
    parts = function.name.split(".")
    if "ops" in parts[:2] and len(parts) > parts.index("ops") + 2:
        parts = [parts[parts.index("ops") + 2]]
    elif parts[1:] and parts[-1] in ("forward", "apply", "__call__"):
        parts.pop()
    return re.sub(r"\W", "_", "_".join(parts), flags=re.ASCII).strip("_")[:60] or "function"
