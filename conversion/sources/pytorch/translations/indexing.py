"""Gathering and scattering. Most of these raise in PyTorch for a negative index, which ONNX counts from the end."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnxscript.function_libs.torch_lib.ops import core, nn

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

_NO_SUCH_INDEX = 2**31 - 1
_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}


def _strict(index: Value) -> Value:
    """Puts negative indices out of range, where every runtime refuses them."""
    wide = op.Cast(index, to=ir.DataType.INT64)
    strict = op.Where(op.Less(wide, constant(0)), constant(_NO_SUCH_INDEX), wide)
    strict.shape, strict.dtype = index.shape, ir.DataType.INT64  # the exporter's translations read these
    return strict


@translates(aten.embedding.default)
def embedding(
    weight: Value, indices: Value, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Value:
    return op.Gather(weight, _strict(indices))


@translates(aten.index_select.default)
def index_select(x: Value, dim: int, index: Value) -> Value:
    return core.aten_index_select(x, dim, _strict(index))


@translates(aten.gather.default)
def gather(x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    return core.aten_gather(x, dim, _strict(index))


@translates(aten.one_hot.default)
def one_hot(index: Value, num_classes: int = -1) -> Value:
    """The exporter gives a row of zeros for a class that does not exist."""
    if isinstance(num_classes, ir.Value):
        count = num_classes
    elif num_classes == -1:
        count = op.Add(op.ReduceMax(index, keepdims=0), constant(1))
    else:
        count = constant(num_classes)
    classes = positions(count)
    existing = op.Gather(classes, _strict(index))
    return op.Cast(op.Equal(op.Unsqueeze(existing, constant([-1])), classes), to=ir.DataType.INT64)


@translates(aten.nll_loss.default)
def nll_loss(x: Value, target: Value, weight: Value = None, reduction: int = 1, ignore_index: int = -100) -> Value:
    strict = op.Where(op.Equal(target, constant(ignore_index)), target, _strict(target))
    strict.shape, strict.dtype = target.shape, target.dtype
    return nn.aten_nll_loss(x, strict, weight, reduction, ignore_index)


def _scattered(target: Value, dim: int, index: Value, source: Value, reduction: str = "none") -> Value:
    """`source` may be larger than `index`. Any of the three may be a scalar, which stands for one entry."""
    at_least_1d = constant([1])
    places = op.Expand(_strict(index), at_least_1d)
    updates = op.Slice(op.Expand(source, at_least_1d), constant([0] * max(len(index.shape), 1)), op.Shape(places))
    result = op.ScatterElements(op.Expand(target, at_least_1d), places, updates, axis=dim, reduction=reduction)
    return op.Reshape(result, op.Shape(target), allowzero=1)


def _filled(value: float | Value, x: Value, shaped: Value) -> Value:
    """`value` in the type of `x` and the shape of `shaped`."""
    return op.Expand(like(value, x), op.Shape(shaped))


@translates(aten.scatter.src)
def scatter(x: Value, dim: int, index: Value, src: Value) -> Value:
    return _scattered(x, dim, index, src)


@translates(aten.scatter.value)
def scatter_value(x: Value, dim: int, index: Value, value: float) -> Value:
    return _scattered(x, dim, index, _filled(value, x, index))


@translates(aten.scatter_add.default)
def scatter_add(x: Value, dim: int, index: Value, src: Value) -> Value:
    return _scattered(x, dim, index, src, "add")


def _neutral(reduction: str, dtype: ir.DataType) -> float:
    if dtype == ir.DataType.BOOL:
        return reduction in ("mul", "min")
    lowest, highest = (-np.inf, np.inf) if dtype.is_floating_point() else (int(dtype.min), int(dtype.max))
    return {"add": 0, "mul": 1, "max": lowest, "min": highest}[reduction]


@translates(aten.scatter_reduce.two)
def scatter_reduce(x: Value, dim: int, index: Value, src: Value, reduce: str, include_self: bool = True) -> Value:
    """The exporter also takes the last value for the mean, and the last finite number for infinity."""
    reduction = _REDUCTIONS[reduce]
    start = x if include_self else _scattered(x, dim, index, _filled(_neutral(reduction, x.dtype), x, index))
    totals = _scattered(start, dim, index, src, reduction)
    if reduce != "mean":
        return totals
    counts = _scattered(_filled(include_self, x, x), dim, index, _filled(1, x, index), "add")
    counts = op.Max(counts, like(1, x))
    if x.dtype.is_integer():  # rounds down, where Div rounds towards zero
        totals = op.Sub(totals, op.Mod(totals, counts))
    return op.Div(totals, counts)


def _into_slices(x: Value, dim: int, index: Value, source: Value, reduction: str) -> Value:
    """Puts the slices of `source` along `dim` into those of `x` that `index` names."""
    if not len(x.shape):
        return _scattered(x, 0, index, source, reduction)
    swap = list(range(len(x.shape)))
    swap[0], swap[dim] = swap[dim], swap[0]
    rows = op.Reshape(_strict(index), constant([-1, 1]))
    result = op.ScatterND(op.Transpose(x, perm=swap), rows, op.Transpose(source, perm=swap), reduction=reduction)
    return op.Transpose(result, perm=swap)


@translates(aten.index_add.default)
def index_add(x: Value, dim: int, index: Value, source: Value, alpha: float = 1) -> Value:
    return _into_slices(x, dim, index, source if alpha == 1 else op.Mul(source, like(alpha, x)), "add")


@translates(aten.index_copy.default)
def index_copy(x: Value, dim: int, index: Value, source: Value) -> Value:
    return _into_slices(x, dim, index, source, "none")


@translates(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def index_fill(x: Value, dim: int, index: Value, value: float | Value) -> Value:
    """PyTorch would write this with index_copy, yet here a negative index counts from the end."""
    rank = len(x.shape)
    if not rank:
        return like(value, x)
    places = op.Reshape(index, constant([-1]))
    unmarked = op.Expand(constant(False, ir.DataType.BOOL), op.Unsqueeze(size_of(x, dim), constant([0])))
    marked = op.ScatterElements(unmarked, places, op.Expand(constant(True, ir.DataType.BOOL), op.Shape(places)))
    along_dim = op.Reshape(marked, constant([-1] + [1] * (rank - 1 - dim % rank)))
    return op.Where(along_dim, like(value, x), x)


@translates(aten.diagonal.default, aten.diagonal_copy.default)
def diagonal(x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    """The exporter multiplies by a mask, which lets in any NaN from off the diagonal."""
    rank = len(x.shape)
    axes = [dim1 % rank, dim2 % rank]
    matrices = op.Transpose(x, perm=[axis for axis in range(rank) if axis not in axes] + axes)
    rows, columns = size_of(x, dim1), size_of(x, dim2)
    top, left = constant(max(-offset, 0)), constant(max(offset, 0))
    steps = positions(op.Min(op.Sub(rows, top), op.Sub(columns, left)))
    places = op.Add(op.Mul(op.Add(top, steps), columns), op.Add(left, steps))
    area = op.Reshape(op.Mul(rows, columns), constant([1]))
    flat = op.Reshape(matrices, op.Concat(op.Shape(matrices, end=-2), area, axis=0), allowzero=1)
    return op.Gather(flat, places, axis=-1)


@translates(aten.sort.stable)
def stable_sort(x: Value, stable: bool = True, dim: int = -1, descending: bool = False) -> Value:
    """The exporter lacks this form, though its own sort is stable."""
    return core.aten_sort(x, dim, descending)


@translates(aten.index_put.default)
def index_put(x: Value, indices: Sequence[Value], values: Value, accumulate: bool = False) -> Value:
    """The exporter takes a mask only alone. A mask stands for the coordinates of its true entries."""
    coordinates = []
    for index in indices:
        if index is None or index.dtype != ir.DataType.BOOL:
            coordinates.append(index)
            continue
        found = op.NonZero(index)
        for axis in range(len(index.shape)):
            coordinates.append(op.Gather(found, constant(axis)))
            coordinates[-1].shape, coordinates[-1].dtype = ir.Shape([f"true in {index.name}"]), ir.DataType.INT64
    return core.aten_index_put(x, coordinates, values, accumulate)


@translates(aten.im2col.default)
def unfold(
    x: Value,
    kernel_size: Sequence[int],
    dilation: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    stride: Sequence[int] = (1, 1),
) -> Value:
    """The exporter takes no single image, and leaves a size to be inferred, which fails for an empty batch."""
    pads = constant([*padding, *padding])
    patches = op.Pad(x, pads, None, constant([-2, -1]))
    for axis, (length, spacing, step) in zip((-2, -1), zip(kernel_size, dilation, stride, strict=True), strict=True):
        starts = op.Range(constant(0), op.Sub(size_of(patches, axis), constant(spacing * (length - 1))), constant(step))
        patches = op.Gather(patches, op.Add(constant(np.arange(length)[:, None] * spacing), starts), axis=axis)
    channels = len(x.shape) - 3  # after them come the kernel's rows, the steps down, its columns and the steps across
    patches = op.Transpose(patches, perm=[*range(channels + 2), channels + 3, channels + 2, channels + 4])
    depth = op.Mul(op.Shape(x, start=-3, end=-2), constant(kernel_size[0] * kernel_size[1]))
    steps = op.ReduceProd(op.Shape(patches, start=-2))
    return op.Reshape(patches, op.Concat(op.Shape(x, end=-3), depth, steps, axis=0), allowzero=1)


@translates(aten.masked_select.default)
def masked_select(x: Value, mask: Value) -> Value:
    flat = constant([-1])
    return op.Compress(op.Reshape(op.Expand(x, op.Shape(mask)), flat), op.Reshape(op.Expand(mask, op.Shape(x)), flat))


@translates(aten.bincount.default)
def count_values(x: Value, weights: Value = None, minlength: int | Value = 0) -> Value:
    """The exporter takes no weights."""
    values = op.Cast(x, to=ir.DataType.INT64)
    least = op.Reshape(minlength, constant([1])) if isinstance(minlength, ir.Value) else constant([minlength])
    length = op.ReduceMax(op.Concat(op.Add(values, constant(1)), least, axis=0))
    if weights is None:
        amounts = op.Expand(constant(1), op.Shape(x))
    else:
        amounts = weights if weights.dtype == ir.DataType.FLOAT else op.Cast(weights, to=ir.DataType.DOUBLE)
    return op.ScatterElements(op.Expand(op.CastLike(0, amounts), length), _strict(x), amounts, reduction="add")


@translates(aten.unique_consecutive.default)
def unique_consecutive(
    x: Value, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Value:
    """The exporter takes only vectors of integers."""
    items, axis = (op.Reshape(x, constant([-1])), 0) if dim is None else (x, dim % len(x.shape))
    length = size_of(items, axis)
    places = positions(length)
    is_same = op.Equal(items, op.Gather(items, op.Max(op.Sub(places, constant(1)), constant(0)), axis=axis))
    if others := [] if dim is None else [other for other in range(len(x.shape)) if other != axis]:
        is_same = op.ReduceMin(is_same, constant(others), keepdims=0)
    is_first = op.Or(op.Not(is_same), op.Equal(places, constant(0)))
    starts = op.Compress(places, is_first)
    bounds = op.Concat(starts, op.Reshape(length, constant([1])), axis=0)
    counts = op.Sub(op.Slice(bounds, constant([1]), constant([_NO_SUCH_INDEX])), starts)
    runs = op.Sub(op.CumSum(op.Cast(is_first, to=ir.DataType.INT64), constant(0)), constant(1))
    inverse = op.Reshape(runs, op.Shape(x), allowzero=1) if dim is None else runs
    return op.Gather(items, starts, axis=axis), inverse, counts
