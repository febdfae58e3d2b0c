"""Quantised operators, computed exactly in wider types."""

from __future__ import annotations

from typing import Unpack

import numpy as np
from numpy.typing import DTypeLike

from conversion import graph as g
from conversion.graph import Tensor
from conversion.lowering.onnx_values import numpy_type
from conversion.lowering.registry import lowers
from conversion.lowering.rules.convolution import conv
from conversion.lowering.rules.windows import Geometry


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point, shaped to broadcast against `x`."""
    if block_size:
        return g.gather(parameter, g.arange(g.size_along(x, axis)) // block_size, axis)
    if parameter.shape == (1,):
        return g.reshape(parameter, [])
    return g.along(parameter, axis, x.rank) if parameter.rank == 1 else parameter


def _centred(x: Tensor, zero: Tensor | None, axis: int, dtype: DTypeLike, block_size: int = 0) -> Tensor:
    return g.cast(x, dtype) - (0 if zero is None else g.cast(_spread(zero, x, axis, block_size), dtype))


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
    return _centred(a, a_zero, -2, np.int32) @ _centred(b, b_zero, -1, np.int32)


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
    return g.cast(
        conv(_centred(x, x_zero, 1, np.float64), _centred(w, w_zero, 0, np.float64), group=group, **geometry), np.int32
    )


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
