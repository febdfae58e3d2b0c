"""Slices, look-ups and masks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from conversion.deployed.rules.operators.arithmetic import comparison, select
from conversion.deployed.rules.operators.shapes import expand_dims
from conversion.deployed.rules.program.layout import along, arranged, as_tensor, cast, including, plain
from conversion.deployed.rules.program.nodes import Layer, Node, call, item
from conversion.deployed.rules.program.sizes import Dim, in_old_graph
from conversion.deployed.rules.program.slices import WHOLE, Index, along_axis, indexed, strided_index
from conversion.deployed.rules.program.values import Constant, Sizes, Tensor, Value, dims, scalar
from conversion.deployed.rules.registry import imports
from conversion.errors import Unsupported


@imports("StridedSlice")
def strided_slice(
    x: Tensor, begin: Sequence[Dim], end: Sequence[Dim], strides: Sequence[Dim], /, **masks: int
) -> Tensor:
    return indexed(x, strided_index(x.rank, begin, end, strides, **masks))


@imports("Slice")
def slice_(x: Tensor, begin: Sequence[Dim], lengths: Sequence[Dim], /) -> Tensor:
    index: list[Index] = []
    for size, start, length in zip(x.shape, begin, lengths, strict=True):
        to_the_end = length == -1 or (start == 0 and length == in_old_graph(size))
        index.append(slice(start, None if to_the_end else start + length))
    part = indexed(x, index)
    shape = [size if entry.stop is None else n for size, n, entry in zip(part.shape, lengths, index, strict=True)]  # type: ignore[union-attr]
    return Tensor(part.node, part.order, shape, x.dtype)


@imports("ReverseV2")
def reverse(x: Tensor, axes: Sequence[int], /) -> Tensor:
    return indexed(x, [slice(None, None, -1) if axis in map(x.axis, axes) else WHOLE for axis in range(x.rank)])


@imports("ReverseSequence")
def reverse_sequences(x: Tensor, lengths: Value, /, *, seq_dim: int, batch_dim: int = 0) -> Tensor:
    first = [x.axis(batch_dim), x.axis(seq_dim)]
    order = (*first, *(axis for axis in x.order if axis not in first))
    return Tensor(
        call("helpers.reverse_sequences", arranged(x, order), arranged(lengths, [0])), order, x.shape, x.dtype
    )


@imports("Roll")
def roll(x: Tensor, shifts: Sequence[Dim], axes: Sequence[int], /) -> Tensor:
    order = including(x.order, map(x.axis, axes))
    node = call("torch.roll", arranged(x, order), shifts, [order.index(x.axis(axis)) for axis in axes])
    return Tensor(node, order, x.shape, x.dtype)


@imports("Gather", "GatherV2", "ResourceGather")
def gather(table: Value, indices: Value, axis: int = 0, /, *, batch_dims: int = 0, dtype: str = "") -> Tensor:
    axis, batch_dims = table.axis(axis), batch_dims + (indices.rank if batch_dims < 0 else 0)
    shape = [*table.shape[:axis], *indices.shape[batch_dims:], *table.shape[axis + 1 :]]
    if isinstance(table, Constant) and table.learnt and (table.rank, axis) == (2, 0):
        layer = Layer("nn.Embedding", table.array.shape, weights={"weight": table.array}, sources=table.sources)
        return Tensor(call(layer, _places(indices)), plain(len(shape)), shape, table.dtype)
    if isinstance(indices, Constant | Sizes) and not indices.rank:
        return along_axis(as_tensor(table), axis, dims(indices)[0])
    if batch_dims and (batch_dims, axis) != (1, 1):
        raise Unsupported("it gathers for each sample along another axis than the second")
    node, places = arranged(table, plain(table.rank)), _places(indices)
    index = [*[WHOLE] * axis, places]
    if batch_dims:
        samples = call("torch.arange", indices.shape[0], device=call("Tensor.device", places))
        index = [item(samples, [WHOLE, *[None] * (indices.rank - 1)]), places]
    return Tensor(item(node, index), plain(len(shape)), shape, table.dtype)


@imports("GatherNd")
def gather_nd(table: Value, indices: Tensor, /) -> Tensor:
    count = int(indices.shape[-1])
    columns = [_places(along_axis(indices, indices.rank - 1, place)) for place in range(count)]
    shape = [*indices.shape[:-1], *table.shape[count:]]
    return Tensor(item(arranged(table, plain(table.rank)), columns), plain(len(shape)), shape, table.dtype)


def _places(indices: Value) -> Node:
    places = as_tensor(indices)
    return arranged(places if places.dtype in (np.int32, np.int64) else cast(places, np.int64), plain(indices.rank))


@imports("OneHot")
def one_hot(indices: Tensor, depth: int, on: Value, off: Value, /, *, axis: int = -1) -> Tensor:
    """Unlike F.one_hot, it has a row for an index that is out of range."""
    classes = along(Constant(np.arange(depth)), axis, indices.rank + 1)
    is_on = comparison(expand_dims(indices, axis), classes, op="Equal")
    return cast(is_on, on.dtype) if (scalar(on), scalar(off)) == (1, 0) else select(is_on, on, off)


@imports("MatrixBandPart")
def band(x: Tensor, below: int, above: int, /) -> Tensor:
    node = arranged(x, plain(x.rank))
    node = node if below < 0 else call("torch.triu", node, -below)
    node = node if above < 0 else call("torch.tril", node, above)
    return Tensor(node, plain(x.rank), x.shape, x.dtype)
