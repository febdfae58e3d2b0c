"""Arithmetic whose usual translation fails at zeros, large values, NaN or infinity."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir
from onnxscript.function_libs.torch_lib.ops import core

from conversion.sources.pytorch.translations.table import (
    Value,
    aten,
    constant,
    like,
    op,
    positions,
    size_of,
    translates,
)

_LONGEST_AXIS = 2**31 - 1


@translates(aten.div.Tensor_mode, aten.div.Scalar_mode)
def divide(x: Value, y: Value, rounding_mode: str | None = None) -> Value:
    """The exporter divides integers in float32, and floors a quotient that may have been rounded up to a whole."""
    if rounding_mode is None or (rounding_mode == "trunc" and x.dtype.is_floating_point()):
        return core.aten_div_mode(x, like(y, x), rounding_mode)
    y = like(y, x)
    if x.dtype.is_integer():
        return op.Div(op.Sub(x, op.Mod(x, y)) if rounding_mode == "floor" else x, y)
    floored = op.Round(op.Div(op.Sub(x, remainder(x, y)), y))
    return op.Where(op.Equal(y, like(0, x)), op.Div(x, y), floored)


@translates(aten.floor_divide.default)
def floor_divide(x: Value, y: Value) -> Value:
    return divide(x, y, "floor")


@translates(aten.remainder.Tensor, aten.remainder.Scalar)
def remainder(x: Value, y: Value) -> Value:
    y, zero = like(y, x), like(0, x)
    if x.dtype.is_integer():
        return op.Mod(x, y)
    rest = op.Mod(x, y, fmod=1)
    return op.Where(op.Less(op.Mul(op.Sign(rest), y), zero), op.Add(rest, y), rest)


@translates(aten.sign.default)
def sign(x: Value) -> Value:
    """PyTorch gives 0 for NaN."""
    if x.dtype.is_floating_point():
        return op.Where(op.IsNaN(x), like(0, x), op.Sign(x))
    return core.aten_sign(x)


@translates(aten.atan2.default)
def atan2(y: Value, x: Value) -> Value:
    """The angle in the first quadrant, mirrored by each operand's sign. A zero has one too."""
    zero, one = like(0, y), like(1, y)

    def is_negative(value: Value) -> Value:
        return op.Or(op.Less(value, zero), op.Less(op.Div(one, value), zero))

    rise, run = op.Abs(y), op.Abs(x)
    diagonal = op.Where(op.Equal(rise, zero), zero, one)  # what 0 / 0 and inf / inf stand for
    angle = op.Atan(op.Where(op.Equal(rise, run), diagonal, op.Div(rise, run)))
    angle = op.Where(is_negative(x), op.Sub(like(math.pi, y), angle), angle)
    return op.Where(is_negative(y), op.Neg(angle), angle)


@translates(aten.hypot.default)
def hypot(x: Value, y: Value) -> Value:
    """Scaled by the longer side, so that no square overflows or vanishes."""
    longer, shorter = op.Max(op.Abs(x), op.Abs(y)), op.Min(op.Abs(x), op.Abs(y))
    one = like(1, x)
    ratio = op.Where(op.Equal(longer, shorter), one, op.Div(shorter, longer))
    length = op.Mul(longer, op.Sqrt(op.Add(one, op.Mul(ratio, ratio))))
    return op.Where(op.Or(op.IsInf(x), op.IsInf(y)), like(np.inf, x), length)


@translates(aten.isclose.default)
def is_close(x: Value, y: Value, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Value:
    """Nothing finite is close to infinity, though the tolerance there is infinite."""
    if not x.dtype.is_floating_point():
        return core.aten_isclose(x, y, rtol, atol, equal_nan)
    error = op.Abs(op.Sub(x, y))
    allowed = op.Add(like(atol, x), op.Mul(like(rtol, x), op.Abs(y)))
    is_near = op.And(op.LessOrEqual(error, allowed), op.Not(op.IsInf(error)))
    result = op.Or(op.Equal(x, y), is_near)
    return op.Or(result, op.And(op.IsNaN(x), op.IsNaN(y))) if equal_nan else result


def _log_add_exp(x: Value, y: Value, zero: Value) -> Value:
    gap = op.Where(op.Equal(x, y), zero, op.Abs(op.Sub(x, y)))  # two equal infinities would give NaN
    return op.Add(op.Max(x, y), op.Softplus(op.Neg(gap)))


@translates(aten.logaddexp.default)
def log_add_exp(x: Value, y: Value) -> Value:
    return _log_add_exp(x, y, like(0, x))


def _running(combine: Callable[[Value, Value], Value], totals: Value, x: Value, dim: int) -> Value:
    """Combines each entry of `totals`, shaped as `x`, with all before it. Each pass doubles an entry's reach."""
    if not len(x.shape):
        return op.Identity(totals)
    longest = x.shape[dim] if isinstance(x.shape[dim], int) else _LONGEST_AXIS

    def part(whole: Value, start: int, stop: int) -> Value:
        return op.Slice(whole, constant([start]), constant([stop]), constant([dim]))

    for power in range((longest - 1).bit_length()):  # once the reach passes a free length, both parts are empty
        reach = 2**power
        later = combine(part(totals, 0, -reach), part(totals, reach, longest))
        totals = op.Reshape(op.Concat(part(totals, 0, reach), later, axis=dim), op.Shape(x), allowzero=1)
    return totals


@translates(aten.logcumsumexp.default)
def log_cum_sum_exp(x: Value, dim: int) -> Value:
    """The exporter takes out the row's largest value, and the terms before that one underflow."""
    return _running(lambda earlier, later: _log_add_exp(earlier, later, like(0, x)), x, x, dim)


@translates(aten.cumprod.default)
def cum_prod(x: Value, dim: int, dtype: int = -1) -> Value:
    """ONNX has this only from opset 26."""
    usual = x.dtype if x.dtype.is_floating_point() else ir.DataType.INT64
    return _running(op.Mul, op.Cast(x, to=usual if dtype in (-1, None) else dtype), x, dim)


def _running_extreme(extreme: Callable[[Value, Value], Value], x: Value, dim: int) -> tuple[Value, Value]:
    """The index is that of the latest entry that equalled the extreme of its time, or was NaN."""
    if not len(x.shape):
        return op.Identity(x), constant(0)
    numbers = op.Cast(x, to=ir.DataType.INT32) if x.dtype == ir.DataType.BOOL else x
    values = _running(extreme, numbers, x, dim)
    is_record = op.Or(op.Equal(numbers, values), op.Not(op.Equal(numbers, numbers)))
    places = op.Reshape(positions(size_of(x, dim)), constant([-1] + [1] * (len(x.shape) - 1 - dim % len(x.shape))))
    return op.Cast(values, to=x.dtype), _running(op.Max, op.Where(is_record, places, constant(0)), x, dim)


@translates(aten.cummax.default)
def cum_max(x: Value, dim: int) -> tuple[Value, Value]:
    return _running_extreme(op.Max, x, dim)


@translates(aten.cummin.default)
def cum_min(x: Value, dim: int) -> tuple[Value, Value]:
    return _running_extreme(op.Min, x, dim)
