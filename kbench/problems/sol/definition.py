"""A definition: the axes, the inputs and outputs, and the reference's source."""

import ast
import operator
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from kbench.errors import UserError
from kbench.problems.files import parse_python
from kbench.problems.sol.documents import as_record, parsed
from kbench.system.paths import shown
from kbench.system.reading import read_bytes
from kbench.text import first_line

_LARGEST = 2**63 - 1

Size = Annotated[int, Meta(ge=0, le=_LARGEST)]
Name = Annotated[str, Meta(min_length=1)]
Dtype = Literal[
    "float64",
    "float32",
    "float16",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "float4_e2m1",
    "float4_e2m1fn_x2",
    "int64",
    "int32",
    "int16",
    "int8",
    "bool",
]

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    # A power that is too large for a size would take Python for ever.
    ast.Pow: lambda base, exponent: base**exponent if abs(exponent) < 64 else float(base) ** exponent,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


class ConstAxis(Struct, tag="const"):
    value: Size


class VarAxis(Struct, tag="var"):
    pass


class ExprAxis(Struct, tag="expr"):
    expression: str


class TensorSpec(Struct):
    # None for a Python scalar.
    shape: list[str] | None
    dtype: Dtype
    description: str | None = None


class Definition(Struct):
    name: Name
    axes: dict[str, ConstAxis | VarAxis | ExprAxis]
    inputs: dict[str, TensorSpec]
    outputs: Annotated[dict[str, TensorSpec], Meta(min_length=1)]
    reference: str
    op_type: str | None = None
    description: str | None = None
    custom_inputs_entrypoint: str | None = None

    @property
    def variables(self) -> list[str]:
        return [name for name, axis in self.axes.items() if isinstance(axis, VarAxis)]


def read_definition(path: Path) -> Definition:
    place = shown(path)
    definition = as_record(parsed(read_bytes(path), place), Definition, place)
    for name, spec in (*definition.inputs.items(), *definition.outputs.items()):
        for axis in spec.shape or ():
            if axis not in definition.axes and not (axis.isdecimal() and len(axis) < 19):
                raise UserError(f"{place}: the shape of {name} has '{axis}', which is not among its `axes`")
    try:
        tree = parse_python(definition.reference.encode())
    except SyntaxError as error:
        raise UserError(f"{place}: line {error.lineno or 1} of `reference` is not valid Python: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise UserError(f"{place}: `reference` is not valid Python: {first_line(error)}") from None
    functions = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
    for name in filter(None, ("run", definition.custom_inputs_entrypoint)):
        if name not in functions:
            raise UserError(f"{place}: `reference` has no function {name}()")
    return definition


def axis_sizes(definition: Definition, variables: Mapping[str, object]) -> dict[str, int]:
    """Of every axis."""
    sizes = {name: axis.value for name, axis in definition.axes.items() if isinstance(axis, ConstAxis)}
    for name in definition.variables:
        if name not in variables:
            raise UserError(f"the axis {name} has no value")
        sizes[name] = _size(name, variables[name])
    for name, axis in definition.axes.items():
        if isinstance(axis, ExprAxis):
            try:
                value = _value(ast.parse(axis.expression.strip(), mode="eval").body, sizes)
            except (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError) as error:
                cause = error.msg if isinstance(error, SyntaxError) else error
                raise UserError(f"the axis {name} = {axis.expression} cannot be worked out: {cause}") from None
            sizes[name] = _size(name, value)
    return sizes


def shape_of(spec: TensorSpec, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(sizes[axis] if axis in sizes else int(axis) for axis in spec.shape or ())


def _size(name: str, value: object) -> int:
    if not isinstance(value, int | float) or not 0 <= value <= _LARGEST or value != int(value):
        raise UserError(f"the axis {name} comes to {value}, and must be a whole number from 0 to 2^63-1")
    return int(value)


def _value(node: ast.expr, sizes: Mapping[str, int]) -> Any:
    match node:
        case ast.Constant(int() | float() as number):
            value: Any = number
        case ast.Name(name) if name in sizes:
            value = sizes[name]
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            value = _OPERATORS[type(sign)](_value(operand, sizes))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            value = _OPERATORS[type(sign)](_value(left, sizes), _value(right, sizes))
        case _:
            raise ValueError(f"{ast.unparse(node)} is neither a number, an earlier axis nor arithmetic on those")
    if abs(value) > _LARGEST**2:
        raise OverflowError("it is too large")
    return value
