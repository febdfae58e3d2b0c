"""Elementwise arithmetic, comparison and logic."""

from __future__ import annotations

import functools
from typing import Literal

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.lowering.registry import lowers

_SAME_NAME = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Neg Reciprocal Sign"
_SAME_NAME += " Sin Sinh Sqrt Tan Tanh Sigmoid Relu Softsign Sub Mul Equal Less Greater BitwiseAnd BitwiseOr BitwiseXor"
_RENAMED = {
    "Add": "AddV2",
    "And": "LogicalAnd",
    "BitwiseNot": "Invert",
    "GreaterOrEqual": "GreaterEqual",
    "IsNaN": "IsNan",
    "LessOrEqual": "LessEqual",
    "Not": "LogicalNot",
    "Or": "LogicalOr",
    "Round": "Rint",
    "Where": "SelectV2",
    "Xor": "NotEqual",
}


def _register_as(operator: str, name: str) -> None:
    @lowers(operator)
    def rule(*operands: Tensor) -> Tensor:
        return g.elementwise(name, *operands)


for _operator in [*_SAME_NAME.split(), *_RENAMED]:
    _register_as(_operator, _RENAMED.get(_operator, _operator))


@lowers("Div")
def div(a: Tensor, b: Tensor, /) -> Tensor:
    return g.elementwise("RealDiv" if a.is_float else "TruncateDiv", a, b)


@lowers("Mod")
def mod(a: Tensor, b: Tensor, /, *, fmod: int = 0) -> Tensor:
    return g.elementwise("Mod" if fmod else "FloorMod", a, b)


@lowers("Pow")
def power(x: Tensor, y: Tensor, /) -> Tensor:
    exponent = y.value.item() if y.is_constant and y.value.size == 1 and y.rank <= x.rank else None
    if exponent in (2, 3):
        return x * x if exponent == 2 else x * x * x
    dtype = x.dtype if x.is_float else np.float64 if y.is_float else np.int64
    base, y = g.cast(x, dtype), g.cast(y, dtype)
    if dtype != np.int64:
        return g.cast(g.elementwise("Pow", base, y), x.dtype)
    result = g.elementwise("Pow", base, g.where(y < 0, y % 2, y))  # TensorFlow refuses negative integer powers
    return g.cast(g.where((y < 0) & (g.elementwise("Abs", base) > 1), 0, result), x.dtype)


@lowers("Sum")
def sum_(*operands: Tensor) -> Tensor:
    return functools.reduce(Tensor.__add__, operands)


@lowers("Mean")
def mean(*operands: Tensor) -> Tensor:
    return sum_(*operands) / len(operands)


@lowers("Max")
def max_(*operands: Tensor) -> Tensor:
    return functools.reduce(g.maximum, operands)


@lowers("Min")
def min_(*operands: Tensor) -> Tensor:
    return functools.reduce(g.minimum, operands)


@lowers("Clip")
def clip(x: Tensor, /, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    low, high = (None if bound is None else g.as_tensor(bound, x.dtype) for bound in (min, max))
    if x.is_float and all(b is not None and b.is_constant and b.value == v for b, v in [(low, 0), (high, 6)]):
        return g.elementwise("Relu6", x)
    x = x if low is None else g.maximum(x, low)
    return x if high is None else g.minimum(x, high)


@lowers("IsInf")
def is_inf(x: Tensor, /, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    largest = x.largest_finite
    if detect_negative and detect_positive:
        return g.elementwise("IsInf", x)
    if detect_positive:
        return x > largest
    return x < -largest if detect_negative else g.full(x.shape, False, bool)


@lowers("BitShift")
def bit_shift(x: Tensor, y: Tensor, /, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    """TensorFlow clamps the distance, whereas in ONNX one out of range shifts every bit out."""
    distance, bits = g.cast(y, np.int64), 8 * x.dtype.itemsize
    shifted = g.elementwise("LeftShift" if direction == "LEFT" else "RightShift", x, y)
    emptied = g.elementwise("RightShift", x, bits - 1) if direction == "RIGHT" and x.dtype.kind == "i" else 0
    return g.where((distance < 0) | (distance >= bits), emptied, shifted)
