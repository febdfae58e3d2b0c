"""Convolution, attention, pooling and detection."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
import torch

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


@translates(aten.conv1d.default, aten.conv2d.default, aten.conv3d.default)
def conv(
    x: Value,
    weight: Value,
    bias: Value = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    groups: int = 1,
) -> Value:
    """For a missing bias, the exporter makes one of zeros, which in three dimensions has the wrong shape."""
    rank, unbatched = len(weight.shape) - 2, len(x.shape) < len(weight.shape)
    strides, pads, dilations = (list(values) * (rank // len(values)) for values in (stride, padding, dilation))
    x = op.Unsqueeze(x, constant([0])) if unbatched else x
    y = op.Conv(x, weight, bias, strides=strides, pads=pads * 2, dilations=dilations, group=groups)
    return op.Squeeze(y, constant([0])) if unbatched else y


@translates(aten.squeeze.default)
def squeeze(x: Value) -> Value:
    """Only axes that are always 1 go, or the rank would depend on the batch size."""
    axes = [axis for axis, size in enumerate(x.shape) if size == 1]
    return op.Squeeze(x, constant(axes)) if axes else op.Identity(x)


@translates(aten.scaled_dot_product_attention.default)
def attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    """A query that may see no key gives zeros, as in PyTorch.

    The lowest finite number blocks a key as well as -inf does, and spares the softmax any care for NaN.
    """
    rank = len(key.shape)
    zero, blocked = like(0, query), like(query.dtype.min, query)
    if enable_gqa:
        heads = constant(np.arange(query.shape[-3]) // (query.shape[-3] // key.shape[-3]))
        key, value = op.Gather(key, heads, axis=-3), op.Gather(value, heads, axis=-3)
    factor = op.Reciprocal(op.Sqrt(like(size_of(query, -1), query))) if scale is None else like(scale, query)
    scores = op.MatMul(op.Mul(query, factor), op.Transpose(key, perm=[*range(rank - 2), rank - 1, rank - 2]))
    if is_causal:
        rows = op.Unsqueeze(positions(size_of(query, -2)), constant([1]))
        is_ahead = op.Greater(positions(size_of(key, -2)), rows)
        scores = op.Add(scores, op.Where(is_ahead, blocked, zero))
    if attn_mask is None:
        return op.MatMul(_dropped(op.Softmax(scores, axis=-1), dropout_p), value)
    if attn_mask.dtype == ir.DataType.BOOL:
        bias = op.Where(attn_mask, zero, blocked)
        blind = op.Equal(op.ReduceMax(bias, constant([-1])), blocked)
    else:
        bias = attn_mask
        blind = op.Less(op.ReduceMax(bias, constant([-1])), blocked)
    weights = op.Softmax(op.Add(scores, op.Where(blind, zero, bias)), axis=-1)
    return op.Mul(op.MatMul(_dropped(weights, dropout_p), value), op.Where(blind, zero, like(1, query)))


def _dropped(x: Value, ratio: float) -> Value:
    return op.Dropout(x, constant(ratio, ir.DataType.FLOAT), constant(True, ir.DataType.BOOL))[0] if ratio else x


def _adaptive_windows(x: Value, axis: int, count: int | Value) -> tuple[Value, Value]:
    """The positions in each window, [count, longest], and which are its own: a shorter window repeats its last."""
    count = constant(count) if isinstance(count, int) else op.Squeeze(count)
    size, one = size_of(x, axis), constant(1)
    bins = op.Unsqueeze(positions(count), constant([1]))
    start = op.Div(op.Mul(bins, size), count)
    stop = op.Div(op.Add(op.Mul(op.Add(bins, one), size), op.Sub(count, one)), count)
    places = op.Add(start, positions(op.ReduceMax(op.Sub(stop, start), keepdims=0)))
    return op.Min(places, op.Sub(stop, one)), op.Less(places, stop)


@translates(
    aten.adaptive_avg_pool1d.default,
    aten.adaptive_avg_pool2d.default,
    aten.adaptive_avg_pool3d.default,
    aten._adaptive_avg_pool2d.default,
    aten._adaptive_avg_pool3d.default,
)
def adaptive_average_pool(x: Value, output_size: Sequence[int | Value]) -> Value:
    """The exporter fixes the input's size, even where it is free."""
    rank, first = len(x.shape), len(x.shape) - len(output_size)
    if all(count == 1 for count in output_size):
        return op.ReduceMean(x, constant(range(first, rank)))
    pairs = list(zip(x.shape[first:], output_size, strict=True))
    is_even = all(isinstance(size, int) and isinstance(count, int) and size % count == 0 for size, count in pairs)
    if is_even and first == 2:
        kernel = [size // count for size, count in pairs]
        return op.Identity(x) if max(kernel) == 1 else op.AveragePool(x, kernel_shape=kernel, strides=kernel)
    means, zero = x, like(0, x)
    for axis, count in enumerate(output_size, first):
        places, is_own = _adaptive_windows(x, axis, count)
        is_own = op.Reshape(is_own, constant([0, 0] + [1] * (rank - 1 - axis)))
        lengths = op.ReduceSum(op.Cast(is_own, to=x.dtype), constant([1]), keepdims=1)
        shares = op.Div(op.Where(is_own, op.Gather(means, places, axis=axis), zero), lengths)
        means = op.ReduceSum(shares, constant([axis + 1]), keepdims=0)
    return means


@translates(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def adaptive_max_pool(x: Value, output_size: Sequence[int]) -> Value:
    """The exporter fails on uneven windows. The last axis goes first, so that a tie gives PyTorch's index."""
    rank, first = len(x.shape), len(x.shape) - len(output_size)
    area = op.Shape(x, start=first)
    indices = op.Expand(op.Reshape(positions(op.ReduceProd(area, keepdims=0)), area), op.Shape(x))
    for axis in reversed(range(first, rank)):
        places, _ = _adaptive_windows(x, axis, output_size[axis - first])
        inner = constant([axis + 1])
        windows = op.Gather(x, places, axis=axis)
        peaks = op.ReduceMax(windows, inner)
        is_nan = op.Cast(op.IsNaN(windows), to=ir.DataType.FLOAT)
        last_nan = op.ArgMax(is_nan, axis=axis + 1, select_last_index=1)
        best = op.Where(op.IsNaN(peaks), last_nan, op.ArgMax(windows, axis=axis + 1))
        indices = op.GatherElements(op.Gather(indices, places, axis=axis), best, axis=axis + 1)
        x, indices = op.Squeeze(peaks, inner), op.Squeeze(indices, inner)
    return x, indices


def ordered_corners(boxes: Value) -> Value:
    """In torchvision a box whose corners are the wrong way round overlaps nothing. ONNX would swap them."""
    starts, ends = op.Split(boxes, axis=1, num_outputs=2)
    return op.Cast(op.Concat(starts, op.Max(starts, ends), axis=1), to=ir.DataType.FLOAT)


def iou_constant(iou_threshold: float) -> Value:
    """torchvision compares in float64, where an overlap of 3/10 is above 0.3."""
    threshold = np.float32(iou_threshold)
    if float(threshold) > iou_threshold:
        threshold = np.nextafter(threshold, np.float32(0))
    return constant(threshold, ir.DataType.FLOAT)


def non_max_suppression(boxes: Value, scores: Value, iou_threshold: float) -> Value:
    selected = op.NonMaxSuppression(
        op.Unsqueeze(ordered_corners(boxes), constant([0])),
        op.Unsqueeze(scores, constant([0, 1])),
        size_of(scores, 0),
        iou_constant(iou_threshold),
    )
    return op.Gather(selected, constant(2), axis=1)


with contextlib.suppress(ImportError):  # a model can hold this operator only if torchvision is there
    importlib.import_module("torchvision")
    translates(torch.ops.torchvision.nms.default)(non_max_suppression)
