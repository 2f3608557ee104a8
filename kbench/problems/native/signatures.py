"""What an op.py's own signatures say, for an op whose cases.toml leaves it out. The file is read, not run."""

import ast
from dataclasses import dataclass
from pathlib import Path

from kbench.errors import UserError
from kbench.problems.cases import DTYPES
from kbench.problems.files import parse_python
from kbench.system.paths import shown
from kbench.system.reading import read_bytes

_ARITHMETIC = (ast.Expression, ast.Constant, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop)
# 2**20 is a default, and 9**9**9 a hang.
_LONGEST_DEFAULT = 8
_LARGEST_POWER = 64


@dataclass(frozen=True)
class Signatures:
    summary: str
    # Those arguments of reference() that have no default.
    inputs: list[str]
    # The arguments of generate(), each with its default where that is a plain value. None if any are taken.
    arguments: dict[str, object] | None


def read_signatures(path: Path) -> Signatures:
    try:
        module = parse_python(read_bytes(path))
    except SyntaxError as error:
        line = f", line {error.lineno}" if error.lineno else ""
        raise UserError(f"{shown(path)}{line}: {type(error).__name__}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise UserError(f"{shown(path)}: not Python: {error}") from None
    functions = {node.name: node.args for node in module.body if isinstance(node, ast.FunctionDef)}
    reference, generate = functions.get("reference"), functions.get("generate")
    inputs = [name for name, default in _positional(reference) if default is None] if reference else []
    arguments = None
    if generate and not generate.kwarg:
        keywords = zip((each.arg for each in generate.kwonlyargs), generate.kw_defaults, strict=True)
        arguments = {name: _value(default) for name, default in (*_positional(generate), *keywords) if name != "rng"}
    return Signatures((ast.get_docstring(module) or "").partition("\n")[0], inputs, arguments)


def _positional(arguments: ast.arguments) -> list[tuple[str, ast.expr | None]]:
    names = [each.arg for each in (*arguments.posonlyargs, *arguments.args)]
    return list(zip(names, [*[None] * (len(names) - len(arguments.defaults)), *arguments.defaults], strict=True))


def _value(node: ast.expr | None) -> object:
    """The node itself where it is no plain value."""
    if node is None or isinstance(node, ast.Constant):
        return node and (node.value if isinstance(node.value, int | float | str) else node)
    if isinstance(node, ast.Attribute) and node.attr in DTYPES:
        return node.attr
    parts = list(ast.walk(node))
    numbers = [each.value for each in parts if isinstance(each, ast.Constant)]
    powers = [each.right for each in parts if isinstance(each, ast.BinOp) and isinstance(each.op, ast.Pow | ast.LShift)]
    if (
        all(isinstance(each, _ARITHMETIC) for each in parts)
        and all(isinstance(each, int | float) for each in numbers)
        and len(numbers) <= _LONGEST_DEFAULT
        and all(isinstance(power := getattr(each, "value", None), int) and power <= _LARGEST_POWER for each in powers)
    ):
        try:
            return eval(compile(ast.Expression(node), "", "eval"))
        except (ArithmeticError, TypeError, ValueError):
            return node
    return node
