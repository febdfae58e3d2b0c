"""Operators that broadcast their operands."""

from __future__ import annotations

import functools

import numpy as np

from conversion.deployed.rules.program.layout import along, as_tensor, cast, elementwise, mapped, relabelled
from conversion.deployed.rules.program.nodes import call, number
from conversion.deployed.rules.program.sizes import Dim
from conversion.deployed.rules.program.values import Constant, Sizes, Tensor, Value, scalar, sizes_or_constant
from conversion.deployed.rules.registry import imports
from conversion.errors import Unsupported
from torch2pb_host.vocabulary import DTYPES

_BINARY = {
    "Add": "operator.add",
    "AddV2": "operator.add",
    "Sub": "operator.sub",
    "Mul": "operator.mul",
    "RealDiv": "operator.truediv",
    "FloorDiv": "operator.floordiv",
    "FloorMod": "operator.mod",
    "Pow": "operator.pow",
    "LogicalAnd": "operator.and_",
    "LogicalOr": "operator.or_",
    "Atan2": "torch.atan2",
}
_NEUTRAL = {"Add": 0, "AddV2": 0, "Sub": 0, "Mul": 1, "RealDiv": 1, "Pow": 1}  # as the second operand
_COMPARISONS = {"Equal": "eq", "NotEqual": "ne", "Less": "lt", "LessEqual": "le", "Greater": "gt", "GreaterEqual": "ge"}


@imports(*_BINARY)
def binary(a: Value, b: Value, /, *, op: str) -> Value:
    if op in ("Add", "AddV2", "Mul") and _changes_nothing(a, b, _NEUTRAL[op]):
        return b
    if op in _NEUTRAL and _changes_nothing(b, a, _NEUTRAL[op]):
        return a
    return elementwise(_BINARY[op], a, b)


def _changes_nothing(operand: Value, other: Value, neutral: int) -> bool:
    is_one_number = operand.rank <= other.rank and all(size == 1 for size in operand.shape)
    return (is_one_number or operand.shape == other.shape) and scalar(operand) == neutral


def single(x: Value) -> bool | int | float | None:
    """Its value, if it is one number that was not learnt."""
    value = scalar(x) if all(size == 1 for size in x.shape) else None
    return None if value is None else number(value)


@imports("Div")
def divide(a: Value, b: Value, /) -> Value:
    if a.dtype.kind != "f":
        raise Unsupported("it divides integers, rounding towards zero")
    return binary(a, b, op="RealDiv")


@imports("DivNoNan")
def divide_or_zero(a: Value, b: Tensor, /) -> Value:
    is_zero, zero, one = elementwise("operator.eq", b, _number(0, b), dtype=bool), _number(0, b), _number(1, b)
    return select(is_zero, zero, binary(a, select(is_zero, one, b), op="RealDiv"))


def _number(value: float, like: Value) -> Constant:
    return Constant(np.array(value, like.dtype))


@imports("AddN")
def add_all(*terms: Value) -> Value:
    return functools.reduce(functools.partial(binary, op="Add"), terms)


@imports("BiasAdd")
def bias_add(x: Value, bias: Value, /, *, data_format: str = "NHWC") -> Value:
    return elementwise("operator.add", x, along(bias, 1 if data_format == "NCHW" else -1, x.rank))


@imports("SquaredDifference")
def squared_difference(a: Value, b: Value, /) -> Tensor:
    return mapped("torch.square", elementwise("operator.sub", a, b))


@imports("Maximum", "Minimum")
def extreme(a: Value, b: Value, /, *, op: str) -> Tensor:
    for x, bound in ((a, b), (b, a)):
        if single(bound) is not None and bound.rank <= x.rank:
            return _clamped(as_tensor(x), "min" if op == "Maximum" else "max", single(bound))
    return elementwise(f"torch.{op.lower()}", a, b)


def _clamped(x: Tensor, end: str, bound: float | None) -> Tensor:
    """A clamp at the other end merges with this one, if the two do not cross."""
    bounds = {**x.node.options, end: bound} if x.node.kind == "Tensor.clamp" and end not in x.node.options else {}
    if bounds and bounds["min"] <= bounds["max"]:  # type: ignore[operator]
        return x.like(call("Tensor.clamp", x.node.source, min=bounds["min"], max=bounds["max"]))
    return mapped("Tensor.clamp", x, **{end: bound})


@imports("ClipByValue")
def clip(x: Value, lowest: Value, highest: Value, /) -> Tensor:
    return extreme(extreme(x, highest, op="Minimum"), lowest, op="Maximum")


@imports(*_COMPARISONS)
def comparison(a: Value, b: Value, /, *, op: str, incompatible_shape_error: bool = True) -> Tensor:
    return elementwise(f"operator.{_COMPARISONS[op]}", a, b, dtype=bool)


@imports("SelectV2")
def select(mask: Value, a: Value, b: Value, /) -> Tensor:
    chosen = elementwise("torch.where", mask, a, b)
    arguments = list(chosen.node.arguments)
    for place, x, other in ((1, a, b), (2, b, a)):  # one of the two keeps its type, and gives the result its shape
        if scalar(x) is not None and scalar(other) is None and chosen.shape in (other.shape, mask.shape):
            arguments[place] = number(scalar(x))  # type: ignore[arg-type]
    return Tensor(call("torch.where", *arguments), chosen.order, _shape_of(chosen, mask, a, b), chosen.dtype)


def _shape_of(chosen: Tensor, *operands: Value) -> list[Dim | None]:
    """Without the sizes that are read from `chosen` itself, which is being replaced."""
    return [size if isinstance(size, int) or any(size in x.shape for x in operands) else None for size in chosen.shape]


@imports("Select")
def select_rows(mask: Value, a: Value, b: Value, /) -> Tensor:
    """The older operator: its operands have one shape, but that a vector chooses whole rows."""
    if mask.rank == 1 < a.rank:
        mask = relabelled(mask, [0, *[None] * (a.rank - 1)])
    if scalar(a) is not None and isinstance(b, Tensor):
        a = Constant(scalar(a))  # type: ignore[arg-type]
    elif scalar(b) is not None and isinstance(a, Tensor):
        b = Constant(scalar(b))  # type: ignore[arg-type]
    chosen = select(mask, a, b)
    return Tensor(
        chosen.node, chosen.order, max(a, b, key=lambda x: (x.rank, isinstance(x, Tensor))).shape, chosen.dtype
    )


@imports("Cast")
def cast_to(x: Value, /, *, DstT: str) -> Value:
    if DstT not in DTYPES:
        raise Unsupported(f"PyTorch does not compute in {DstT}")
    if isinstance(x, Sizes) and DstT in ("int32", "int64", "float32", "float64"):
        return sizes_or_constant(x.array, DstT)
    return x if x.dtype == DstT else cast(as_tensor(x), DstT)
