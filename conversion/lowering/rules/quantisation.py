"""Quantised operators, computed exactly in wider types."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Unpack

import numpy as np
from numpy.typing import DTypeLike

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.arithmetic import exact_cast
from conversion.lowering.onnx_values import numpy_type
from conversion.lowering.registry import lowers
from conversion.lowering.rules.convolution import conv
from conversion.lowering.rules.windows import Geometry

_WIDEST_SPAN = 255  # between an 8-bit value and its zero point


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point, shaped to broadcast against `x`."""
    if block_size:
        return g.gather(parameter, g.arange(g.size_along(x, axis)) // block_size, axis)
    if parameter.shape == (1,):
        return g.reshape(parameter, [])
    return g.along(parameter, axis, x.rank) if parameter.rank == 1 else parameter


def _centred(x: Tensor, zero: Tensor | None, axis: int, dtype: DTypeLike, block_size: int = 0) -> Tensor:
    values = g.cast(x, dtype)
    if zero is None:
        return values
    offset = g.cast(_spread(zero, x, axis, block_size), dtype)
    source, layout = g.stored(values)
    if source.op == "AddV2" and source.inputs[1] is offset:  # as DynamicQuantizeLinear leaves it
        return g.transpose(source.inputs[0], layout)
    return values - offset


def _sums_fit_float32(weights: Tensor, axes: Iterable[int]) -> bool:
    """Whether every partial sum of 8-bit values times `weights`, along `axes`, is a whole number that float32 holds."""
    return weights.is_constant and _WIDEST_SPAN * abs(weights.value).sum(tuple(axes)).max(initial=0) < 2**24


def _saturated(x: Tensor, zero: Tensor) -> Tensor:
    rounded = g.cast(g.elementwise("Rint", x), np.promote_types(x.dtype, np.float32))
    return g.cast(g.clip(rounded + g.cast(zero, rounded.dtype), *zero.limits), zero.dtype)


@lowers("QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    /,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = numpy_type(precision) if precision else scale.dtype
    zero = g.constant(0, numpy_type(output_dtype or 2)) if zero is None else _spread(zero, x, axis, block_size)
    return _saturated(g.cast(x, dtype) / g.cast(_spread(scale, x, axis, block_size), dtype), zero)


@lowers("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor, /) -> tuple[Tensor, ...]:
    """Only the top needs clipping: the lowest value and the zero point round alike, so they cancel."""
    x = g.expect_finite(x)
    low, high = g.minimum(g.reduce("Min", x, range(x.rank)), 0), g.maximum(g.reduce("Max", x, range(x.rank)), 0)
    # TensorFlow multiplies by the reciprocal. In float32 the last bit would differ, and some values round otherwise.
    step = g.where(high > low, g.cast(g.cast(high - low, np.float64) / _WIDEST_SPAN, x.dtype), 1)
    scale = g.maximum(step, np.finfo(np.float32).tiny)  # shows `keep_non_finite` that dividing by it is safe
    zero = g.elementwise("Rint", (0 - low) / scale)
    steps = g.minimum(g.elementwise("Rint", x / scale), _WIDEST_SPAN - zero)
    return exact_cast(steps + zero, np.uint8), scale, exact_cast(zero, np.uint8)


@lowers("DequantizeLinear")
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    /,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    y = _centred(x, zero, axis, np.float32, block_size) * g.cast(_spread(scale, x, axis, block_size), np.float32)
    return g.cast(y, numpy_type(output_dtype) if output_dtype else scale.dtype)


@lowers("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None, /) -> Tensor:
    """TensorFlow multiplies floats many times as fast as integers."""
    if b.is_constant and b.rank == 2:
        weights = _centred(b, b_zero, -1, np.float32)
        if weights.is_constant:
            return _exact_product(_centred(a, a_zero, -2, np.float32), weights)
    return _centred(a, a_zero, -2, np.int32) @ _centred(b, b_zero, -1, np.int32)


def _exact_product(x: Tensor, weights: Tensor) -> Tensor:
    """Sums that could outgrow float32 are taken in halves."""
    if _sums_fit_float32(weights, [0]):
        return exact_cast(x @ weights, np.int32)
    half = weights.shape[0] // 2
    return _exact_product(x[..., :half], weights[:half]) + _exact_product(x[..., half:], weights[half:])


@lowers("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    /,
    *,
    group: int = 1,
    **geometry: Unpack[Geometry],
) -> Tensor:
    dtype = np.float32 if _sums_fit_float32(_centred(w, w_zero, 0, np.float32), range(1, w.rank)) else np.float64
    sums = conv(_centred(x, x_zero, 1, dtype), _centred(w, w_zero, 0, dtype), group=group, **geometry)
    return exact_cast(g.elementwise("Rint", sums), np.int32)  # a GPU's convolution may go through a transform


@lowers("QLinearMatMul")
def q_linear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    /,
) -> Tensor:
    factor = _spread(a_scale, a, -2) * _spread(b_scale, b, -1) / _spread(scale, a, -2)
    return _saturated(
        g.cast(matmul_integer(a, b, a_zero, b_zero), np.float64) * g.cast(factor, np.float64), _spread(zero, a, -2)
    )


@lowers("QLinearConv")
def q_linear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    /,
    *,
    group: int = 1,
    **geometry: Unpack[Geometry],
) -> Tensor:
    y = conv_integer(x, w, x_zero, w_zero, group=group, **geometry) + (0 if bias is None else _spread(bias, x, 1))
    return _saturated(g.cast(y, np.float64) * g.cast(_spread(x_scale * w_scale / scale, x, 1), np.float64), zero)
