"""Gathering and scattering."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from conversion import graph as g
from conversion.errors import Invalid
from conversion.graph import Dim, Tensor
from conversion.lowering.registry import lowers

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]


def within(indices: Tensor, size: Dim) -> Tensor:
    """`indices`, or an error unless all are from 0 to below `size`.

    The kernels cannot be left to check: in a flattened tensor, a position past the end of one axis is a valid one
    in the next sample, and on a GPU they check nothing.
    """
    is_inside = (indices >= 0) & (indices < g.cast(size, indices.dtype))
    return g.require(indices, g.reduce("All", is_inside, range(indices.rank)), "an index is out of range")


def _resolved(indices: Tensor, size: Dim) -> Tensor:
    return within(g.from_the_end(indices, size), size)


def _positions(shape: Sequence[Dim], axes: Sequence[int], sizes: Sequence[Dim], given: dict[int, Tensor]) -> Tensor:
    """Flat positions into `axes` of a tensor of `sizes`: `given` on some axes, each entry's own on the others."""
    flat = g.constant(0)
    for axis in axes:
        own = given[axis] if axis in given else g.along(g.arange(shape[axis]), axis, len(shape))
        flat = flat * sizes[axis] + own
    return g.broadcast_to(flat, shape)


def _element_positions(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    if indices.rank != x.rank:
        raise Invalid(f"its indices have rank {indices.rank}, and its data rank {x.rank}")
    return _positions(indices.shape, range(x.rank), x.shape, {g.axis_of(x, axis): indices})


def take_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Like `numpy.take_along_axis`, for indices that are known to be in range."""
    return g.gather(g.reshape(x, [-1]), _element_positions(x, indices, axis), 0)


def _as_rows(x: Tensor, indices: Tensor, batch_dims: int = 0) -> tuple[Tensor, Tensor]:
    """`x` with the axes that `indices` address merged into one, and the row that each index tuple means."""
    depth = batch_dims + int(g.size_along(indices, -1))
    if depth > x.rank or not 0 <= batch_dims < indices.rank:
        raise Invalid(f"indices of shape {indices.static_shape} cannot address data of rank {x.rank}")
    given = {a: _resolved(indices[..., a - batch_dims], x.shape[a]) for a in range(batch_dims, depth)}
    rows = g.reshape(x, [g.product(x.shape[:depth]), *x.shape[depth:]])
    return rows, _positions(indices.shape[:-1], range(depth), x.shape, given)


@lowers("Gather")
def gather(x: Tensor, indices: Tensor, /, *, axis: int = 0) -> Tensor:
    # A constant index stays one, which the layout and the sizes gain from. The kernel checks it against a free size.
    size = g.size_along(x, axis)
    is_left_to_kernel = indices.is_constant and isinstance(size, Tensor)
    return g.gather(x, g.from_the_end(indices, size) if is_left_to_kernel else _resolved(indices, size), axis)


@lowers("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, /, *, axis: int = 0) -> Tensor:
    return take_along(x, _resolved(indices, g.size_along(x, axis)), axis)


@lowers("GatherND")
def gather_nd(x: Tensor, indices: Tensor, /, *, batch_dims: int = 0) -> Tensor:
    return g.gather(*_as_rows(x, indices, batch_dims), 0)


@lowers("ScatterElements", "Scatter")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, /, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    positions = _element_positions(x, _resolved(indices, g.size_along(x, axis)), axis)
    return g.reshape(scatter(g.reshape(x, [-1]), positions, updates, reduction), x.shape)


@lowers("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, /, *, reduction: Reduction = "none") -> Tensor:
    return g.reshape(scatter(*_as_rows(x, indices), updates, reduction), x.shape)


def scatter(x: Tensor, rows: Tensor, updates: Tensor, reduction: Reduction) -> Tensor:
    """Puts `updates` into the `rows` of `x`. Of repeated rows the last wins; a reduction takes all, and `x` too."""
    rows = g.cast(g.reshape(rows, [g.product(rows.shape)]), np.int32)
    updates = g.reshape(updates, [*rows.shape, *x.shape[1:]])
    if reduction == "add":
        return g.op("TensorScatterAdd", x, rows[:, None], updates, shape=x.shape)
    values = g.concat([x, updates], 0)
    rows = g.concat([g.arange(x.shape[0], np.int32), rows], 0)
    count = g.cast(x.shape[0], np.int32)
    if reduction == "none":
        # Each row reads the last value that was meant for it. TensorScatterUpdate promises no order among repeats.
        last = g.op("UnsortedSegmentMax", g.arange(rows.shape[0], np.int32), rows, count, shape=x.shape[:1])
        return g.gather(values, last, 0)
    name = {"mul": "Prod", "max": "Max", "min": "Min", "mean": "Sum"}[reduction]
    result = g.op(f"UnsortedSegment{name}", values, rows, count, shape=x.shape)
    if reduction == "mean":
        counts = g.op("UnsortedSegmentSum", g.full(rows.shape, 1, x.dtype), rows, count, shape=x.shape[:1])
        return g.elementwise("RealDiv" if x.is_float else "FloorDiv", result, g.along(counts, 0, x.rank))
    return result


@lowers("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    /,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    places = g.along(g.arange(g.size_along(update, axis)), axis, cache.rank)
    places = places if starts is None else places + g.along(starts, 0, cache.rank)
    places = places % g.size_along(cache, axis) if mode == "circular" else places
    return scatter_elements(cache, g.broadcast_to(places, update.shape), update, axis=axis)


@lowers("Compress")
def compress(x: Tensor, condition: Tensor, /, *, axis: int | None = None) -> Tensor:
    return g.gather(g.reshape(x, [-1]) if axis is None else x, g.nonzero(condition)[:, 0], axis or 0)


@lowers("NonZero")
def non_zero(x: Tensor, /) -> Tensor:
    return g.transpose(g.nonzero(g.cast(x, np.bool_)), [1, 0])
