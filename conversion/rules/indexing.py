"""Gathering and scattering."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from conversion import graph as g
from conversion.graph import Dim, Tensor
from conversion.registry import lowers


def _positions(shape: Sequence[Dim], axes: Sequence[int], sizes: Sequence[Dim], given: dict[int, Tensor]) -> Tensor:
    """Flat positions into `axes` of a tensor of `sizes`: `given` on some axes, each entry's own on the others."""
    flat = g.constant(0)
    for axis in axes:
        own = given[axis] if axis in given else g.along(g.arange(shape[axis]), axis, len(shape))
        flat = flat * sizes[axis] + own
    return g.broadcast_to(flat, shape)


def _element_positions(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    given = {g.axis_of(x, axis): g.from_the_end(indices, x.shape[axis])}
    return _positions(indices.shape, range(x.rank), x.shape, given)


def _as_rows(x: Tensor, indices: Tensor, batch_dims: int = 0) -> tuple[Tensor, Tensor]:
    """`x` with the axes that `indices` address merged into one, and the row that each index tuple means."""
    depth = batch_dims + int(indices.shape[-1])
    given = {a: g.from_the_end(indices[..., a - batch_dims], x.shape[a]) for a in range(batch_dims, depth)}
    rows = g.reshape(x, [g.product(x.shape[:depth]), *x.shape[depth:]])
    return rows, _positions(indices.shape[:-1], range(depth), x.shape, given)


@lowers("Gather")
def gather(x: Tensor, indices: Tensor, /, *, axis: int = 0) -> Tensor:
    return g.gather(x, g.from_the_end(indices, x.shape[axis]), axis)


@lowers("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, /, *, axis: int = 0) -> Tensor:
    return g.gather(g.reshape(x, [-1]), _element_positions(x, indices, axis), 0)


@lowers("GatherND")
def gather_nd(x: Tensor, indices: Tensor, /, *, batch_dims: int = 0) -> Tensor:
    return g.gather(*_as_rows(x, indices, batch_dims), 0)


@lowers("ScatterElements", "Scatter")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, /, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return g.reshape(scatter(g.reshape(x, [-1]), _element_positions(x, indices, axis), updates, reduction), x.shape)


@lowers("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, /, *, reduction: str = "none") -> Tensor:
    return g.reshape(scatter(*_as_rows(x, indices), updates, reduction), x.shape)


def scatter(x: Tensor, rows: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """Puts `updates` into the `rows` of `x`. With a reduction, repeated rows all count, and so does `x` itself."""
    rows = g.reshape(rows, [g.product(rows.shape)])
    updates = g.reshape(updates, [*rows.shape, *x.shape[1:]])
    if reduction in ("none", "add"):
        name = "TensorScatterUpdate" if reduction == "none" else "TensorScatterAdd"
        return g.op(name, x, rows[:, None], updates, shape=x.shape)
    values, rows = g.concat([x, updates], 0), g.concat([g.arange(x.shape[0]), rows], 0)
    name = {"mul": "Prod", "max": "Max", "min": "Min", "mean": "Sum"}[reduction]
    result = g.op(f"UnsortedSegment{name}", values, rows, x.shape[0], shape=x.shape)
    if reduction == "mean":
        counts = g.op("UnsortedSegmentSum", g.full(rows.shape, 1, x.dtype), rows, x.shape[0], shape=x.shape[:1])
        return g.elementwise("RealDiv" if x.is_float else "FloorDiv", result, g.along(counts, 0, x.rank))
    return result


@lowers("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, /, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    places = g.along(g.arange(update.shape[axis]), axis, cache.rank)
    places = places if starts is None else places + g.along(starts, 0, cache.rank)
    places = places % cache.shape[axis] if mode == "circular" else places
    return scatter_elements(cache, g.broadcast_to(places, update.shape), update, axis=axis)


@lowers("Compress")
def compress(x: Tensor, condition: Tensor, /, *, axis: int | None = None) -> Tensor:
    return g.gather(g.reshape(x, [-1]) if axis is None else x, g.nonzero(condition)[:, 0], axis or 0)


@lowers("NonZero")
def non_zero(x: Tensor, /) -> Tensor:
    return g.transpose(g.nonzero(g.cast(x, np.bool_)), [1, 0])
