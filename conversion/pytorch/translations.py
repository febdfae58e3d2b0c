"""Our translations of the PyTorch operators that the exporter gets wrong, or fails on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnxscript import opset20
from onnxscript.function_libs.torch_lib.ops import core

aten = torch.ops.aten
op: Any = opset20
TRANSLATIONS: dict[Any, Callable[..., Any]] = {}


def translates(*overloads: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        function.__annotations__.clear()  # the exporter would read them as an ONNX signature
        TRANSLATIONS.update(dict.fromkeys(overloads, function))
        return function

    return register


def _constant(value: Any, dtype: ir.DataType = ir.DataType.INT64) -> Any:
    return op.Constant(value=ir.tensor(np.asarray(value, dtype.numpy())))


def _like(value: Any, x: Any) -> Any:
    return op.CastLike(value, x) if isinstance(value, ir.Value) else _constant(value, x.dtype)


def _size(x: Any, axis: int) -> Any:
    return op.Gather(op.Shape(x), _constant(axis))


def _positions(count: Any) -> Any:
    return op.Range(_constant(0), count, _constant(1))


@translates(aten.div.Tensor_mode, aten.div.Scalar_mode)
def divide(x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    """The exporter divides integers in float32, and floors a quotient that may have been rounded up to a whole."""
    if rounding_mode is None or (rounding_mode == "trunc" and x.dtype.is_floating_point()):
        return core.aten_div_mode(x, _like(y, x), rounding_mode)
    y = _like(y, x)
    if x.dtype.is_integer():
        return op.Div(op.Sub(x, op.Mod(x, y)) if rounding_mode == "floor" else x, y)
    floored = op.Round(op.Div(op.Sub(x, remainder(x, y)), y))
    return op.Where(op.Equal(y, _like(0, x)), op.Div(x, y), floored)


@translates(aten.floor_divide.default)
def floor_divide(x: Any, y: Any) -> Any:
    return divide(x, y, "floor")


@translates(aten.remainder.Tensor, aten.remainder.Scalar)
def remainder(x: Any, y: Any) -> Any:
    y, zero = _like(y, x), _like(0, x)
    if x.dtype.is_integer():
        return op.Mod(x, y)
    rest = op.Mod(x, y, fmod=1)
    return op.Where(op.Less(op.Mul(op.Sign(rest), y), zero), op.Add(rest, y), rest)


@translates(aten.conv1d.default, aten.conv2d.default, aten.conv3d.default)
def conv(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = (1,),
    padding: Any = (0,),
    dilation: Any = (1,),
    groups: int = 1,
) -> Any:
    """For a missing bias, the exporter makes one of zeros, which in three dimensions has the wrong shape."""
    rank, unbatched = len(weight.shape) - 2, len(x.shape) < len(weight.shape)
    strides, pads, dilations = (list(values) * (rank // len(values)) for values in (stride, padding, dilation))
    x = op.Unsqueeze(x, _constant([0])) if unbatched else x
    y = op.Conv(x, weight, bias, strides=strides, pads=pads * 2, dilations=dilations, group=groups)
    return op.Squeeze(y, _constant([0])) if unbatched else y


@translates(aten.squeeze.default)
def squeeze(x: Any) -> Any:
    """Only axes that are always 1 go, or the rank would depend on the batch size."""
    axes = [axis for axis, size in enumerate(x.shape) if size == 1]
    return op.Squeeze(x, _constant(axes)) if axes else op.Identity(x)


@translates(aten.scaled_dot_product_attention.default)
def attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """A query that may see no key gives zeros, as in PyTorch."""
    rank, blocked = len(key.shape), _like(-np.inf, query)
    if enable_gqa:
        heads = _constant(np.arange(query.shape[-3]) // (query.shape[-3] // key.shape[-3]))
        key, value = op.Gather(key, heads, axis=-3), op.Gather(value, heads, axis=-3)
    factor = op.Reciprocal(op.Sqrt(_like(_size(query, -1), query))) if scale is None else _like(scale, query)
    scores = op.MatMul(op.Mul(query, factor), op.Transpose(key, perm=[*range(rank - 2), rank - 1, rank - 2]))
    if is_causal:
        rows = op.Unsqueeze(_positions(_size(query, -2)), _constant([1]))
        scores = op.Where(op.Greater(_positions(_size(key, -2)), rows), blocked, scores)
    if attn_mask is None:
        return op.MatMul(_dropped(op.Softmax(scores, axis=-1), dropout_p), value)
    zero = _like(0, query)
    bias = op.Where(attn_mask, zero, blocked) if attn_mask.dtype == ir.DataType.BOOL else attn_mask
    blind = op.Equal(op.ReduceMax(bias, _constant([-1])), blocked)
    weights = op.Softmax(op.Add(scores, op.Where(blind, zero, bias)), axis=-1)
    return op.Where(blind, zero, op.MatMul(_dropped(weights, dropout_p), value))


def _dropped(x: Any, ratio: float) -> Any:
    return op.Dropout(x, _constant(ratio, ir.DataType.FLOAT), _constant(True, ir.DataType.BOOL))[0] if ratio else x


def _adaptive_windows(x: Any, axis: int, count: int) -> Any:
    """The positions in each window, [count, longest]. A shorter window repeats its last."""
    size, bins, one = _size(x, axis), _constant(np.arange(count)[:, None]), _constant(1)
    start = op.Div(op.Mul(bins, size), _constant(count))
    stop = op.Div(op.Add(op.Mul(op.Add(bins, one), size), _constant(count - 1)), _constant(count))
    return op.Min(op.Add(start, _positions(op.ReduceMax(op.Sub(stop, start), keepdims=0))), op.Sub(stop, one))


@translates(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def adaptive_max_pool(x: Any, output_size: Sequence[int]) -> Any:
    """The exporter fails on uneven windows. The last axis goes first, so that a tie gives PyTorch's index."""
    rank, first = len(x.shape), len(x.shape) - len(output_size)
    area = op.Shape(x, start=first)
    indices = op.Expand(op.Reshape(_positions(op.ReduceProd(area, keepdims=0)), area), op.Shape(x))
    for axis in reversed(range(first, rank)):
        places, inner = _adaptive_windows(x, axis, output_size[axis - first]), _constant([axis + 1])
        windows = op.Gather(x, places, axis=axis)
        best = op.GatherElements(
            op.Gather(indices, places, axis=axis), op.ArgMax(windows, axis=axis + 1), axis=axis + 1
        )
        x, indices = op.ReduceMax(windows, inner, keepdims=0), op.Squeeze(best, inner)
    return x, indices
