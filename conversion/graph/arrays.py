"""Slice, join, pad and gather, in whatever layout the operands have."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike

from conversion.graph.arithmetic import cast, maximum, minimum, where
from conversion.graph.emit import op
from conversion.graph.layout import axis_of, in_layout, reshape, shared_layout, squeeze, stored, transpose, unsqueeze
from conversion.graph.sizes import entries, is_short_vector, is_size, is_size_list, vector
from conversion.graph.tensor import Dim, Index, Operand, Tensor, as_tensor, constant

_FAR = 2**31 - 1  # ONNX writes "to the end" as a very large number


def arange(stop: Dim, dtype: DTypeLike = np.int64) -> Tensor:
    """The vector 0, 1, 2 and so on below `stop`, of `dtype`."""
    return cast(op("Range", 0, stop, 1, shape=[stop]), dtype)


def subscript(x: Tensor, index: tuple[Index, ...]) -> Tensor:
    """`x[index]`, for integers, slices, None and one ellipsis."""
    if is_size_list(x) and isinstance(index[0], int):
        return x.inputs[index[0]]
    dots = next((place for place, item in enumerate(index) if item is ...), len(index))
    spare = x.rank - sum(item is not None and item is not ... for item in index)
    items = [*index[:dots], *[slice(None)] * spare, *index[dots + 1 :]]
    existing = [item for item in items if isinstance(item, int | slice)]
    cuts = {a: item if isinstance(item, slice) else slice(item, item + 1 or None) for a, item in enumerate(existing)}
    result = sliced(x, cuts)
    sizes = iter(size for size, item in zip(result.shape, existing, strict=True) if isinstance(item, slice))
    return reshape(result, [1 if item is None else next(sizes) for item in items if not isinstance(item, int)])


def sliced(x: Tensor, cuts: Mapping[int, slice], sizes: Mapping[int, Dim] | None = None) -> Tensor:
    """`x`, sliced as Python does it, with a slice in `cuts` for some of its axes.

    Bounds may be free sizes. `sizes` gives the resulting size of each of those axes, if the caller knows them.
    """
    source, layout = stored(x)
    by_place = [slice(None, None, 1)] * x.rank
    shape: list[Dim | None] = list(source.shape)
    for axis, cut in cuts.items():
        place = layout[axis_of(x, axis)]
        by_place[place] = cut = _simplest(cut, source.shape[place])
        shape[place] = sizes[axis] if sizes else _length(cut, source.shape[place])
    if all(cut == slice(None, None, 1) for cut in by_place):
        return x
    if is_size_list(x) and isinstance(shape[0], int) and not isinstance(by_place[0].start, Tensor):
        return vector(entries(x)[by_place[0]], x.dtype)
    bounds = [[0 if bound is None else bound for bound in (cut.start, cut.stop, cut.step)] for cut in by_place]
    result = op(
        "StridedSlice",
        source,
        *(vector(column) for column in zip(*bounds, strict=True)),
        shape=shape,
        begin_mask=sum((cut.start is None) << place for place, cut in enumerate(by_place)),
        end_mask=sum((cut.stop is None) << place for place, cut in enumerate(by_place)),
    )
    return transpose(result, layout)


def _simplest(cut: slice, size: Dim) -> slice:
    start, stop, step = cut.start, cut.stop, 1 if cut.step is None else cut.step
    if isinstance(step, int) and step > 0:
        start = None if start == 0 else start
        to_the_end = stop is size or (isinstance(stop, int) and stop >= (size if isinstance(size, int) else _FAR))
        stop = None if to_the_end else stop
    return slice(*(max(-_FAR, min(bound, _FAR)) if isinstance(bound, int) else bound for bound in (start, stop, step)))


def _length(cut: slice, size: Dim) -> Dim | None:
    if not any(isinstance(part, Tensor) for part in (cut.start, cut.stop, cut.step, size)):
        return len(range(size)[cut])
    return size if cut == slice(None, None, 1) else None


def narrow(x: Tensor, axis: int, start: Dim, length: Dim, step: int = 1) -> Tensor:
    """`length` entries along `axis` of `x`, from `start` and `step` apart. They must be known to exist."""
    stop = start + length if step == 1 else start + maximum((length - 1) * step + 1, 0)
    return sliced(x, {axis: slice(start, stop, step)}, {axis: length})


def flip(x: Tensor, axis: int) -> Tensor:
    """`x`, reversed along `axis`."""
    return sliced(x, {axis: slice(None, None, -1)}, {axis: x.shape[axis]})


def split(x: Tensor, sizes: Sequence[Dim], axis: int) -> list[Tensor]:
    """`x`, cut along `axis` into consecutive parts of `sizes`."""
    starts = itertools.accumulate(sizes, initial=0)
    return [narrow(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


def chunks(x: Tensor, count: int, axis: int) -> list[Tensor]:
    """`x`, cut along `axis` into `count` parts of one size. A remainder is dropped."""
    return split(x, [x.shape[axis] // count] * count, axis)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    """`parts`, joined along their `axis`."""
    axis = axis_of(max(parts, key=lambda part: part.rank), axis)
    parts = [part for part in parts if part.shape != (0,) and part.shape[axis] != 0] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    if any(map(is_size_list, parts)) and all(is_short_vector(part.shape) for part in parts):
        return vector([entry for part in parts for entry in entries(part)], parts[0].dtype)
    layout = shared_layout(parts)
    parts = [in_layout(part, layout) for part in parts]
    columns = list(zip(*(part.shape for part in parts), strict=True))
    shape = [next((size for size in column if isinstance(size, int)), column[0]) for column in columns]
    shape[layout[axis]] = sum(columns[layout[axis]])
    return transpose(op("ConcatV2", *parts, np.int32(layout[axis]), shape=shape), layout)


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    """`parts`, joined along a new `axis`."""
    return concat([unsqueeze(part, [axis]) for part in parts], axis)


def pad(x: Tensor, widths: Mapping[int, tuple[Dim, Dim]], value: Operand = 0, mirror: bool = False) -> Tensor:
    """`x`, padded with `value`; or with `mirror`, by reflection without repeating the edge.

    `widths` gives, by axis, what to add before and after. A negative width crops.
    """
    outwards = {axis: tuple(n if is_size(n) else maximum(n, 0) for n in pair) for axis, pair in widths.items()}
    y = _extend(x, outwards, value, mirror)
    for axis, (before, after) in widths.items():
        if not (is_size(before) and is_size(after)):
            y = narrow(y, axis, -minimum(before, 0), x.shape[axis] + before + after)
    return y


def _extend(x: Tensor, widths: Mapping[int, tuple[Dim, ...]], value: Operand, mirror: bool) -> Tensor:
    source, layout = stored(x)
    by_place: list[tuple[Dim, ...]] = [(0, 0)] * x.rank
    for axis, pair in widths.items():
        by_place[layout[axis_of(x, axis)]] = pair
    if all(pair == (0, 0) for pair in by_place):
        return x
    shape = [size + sum(pair) for size, pair in zip(source.shape, by_place, strict=True)]
    table = reshape(vector([width for pair in by_place for width in pair], np.int32), [x.rank, 2])
    filler = reshape(as_tensor(value, x.dtype), [])
    if mirror:
        return transpose(op("MirrorPad", source, table, shape=shape, mode="REFLECT"), layout)
    if filler.is_constant and not filler and x.dtype != np.uint64:
        return transpose(op("Pad", source, table, shape=shape), layout)
    return transpose(op("PadV2", source, table, filler, shape=shape), layout)


def from_the_end(indices: Tensor, size: Dim) -> Tensor:
    """`indices` as int64, with `size` added to the negative ones, which TensorFlow does not take."""
    indices = cast(indices, np.int64)
    if indices.is_constant and (indices.value >= 0).all():
        return indices
    return where(indices < 0, indices + size, indices)


def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The entries at `indices` along `axis` of `x`, like `numpy.take`. No index may be negative."""
    axis = axis_of(x, axis)
    if is_size_list(x) and indices.is_constant and indices.rank < 2:
        return reshape(vector([x.inputs[index] for index in entries(indices)], x.dtype), indices.shape)
    if not indices.rank:
        return squeeze(gather(x, unsqueeze(indices, [0]), axis), [axis])
    source, layout = stored(x)
    place, extra = layout[axis], indices.rank - 1
    shape = [*source.shape[:place], *indices.shape, *source.shape[place + 1 :]]
    spread = [range(place, place + indices.rank) if p == place else [p + extra * (p > place)] for p in layout]
    result = op("GatherV2", source, indices, constant(place, np.int32), shape=shape)
    return transpose(result, itertools.chain.from_iterable(spread))


def nonzero(mask: Tensor) -> Tensor:
    """The coordinates of the true entries of `mask`, one row each."""
    return op("Where", mask, shape=[None, mask.rank], dtype=np.int64)
