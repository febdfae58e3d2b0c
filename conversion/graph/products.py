"""Matrix products."""

from __future__ import annotations

import numpy as np

from conversion.errors import Unsupported
from conversion.graph.arithmetic import broadcast_shape
from conversion.graph.emit import op
from conversion.graph.layout import inverse, move_axis, reshape, reshape_stored, squeeze, stored, transpose, unsqueeze
from conversion.graph.sizes import product
from conversion.graph.tensor import Tensor, constant


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Like `numpy.matmul`."""
    if b.rank == 1:
        return squeeze(matmul(a, unsqueeze(b, [1])), [-1])
    if a.rank == 1:
        return squeeze(matmul(unsqueeze(a, [0]), b), [-2])
    if isinstance(a.shape[-1], int) and isinstance(b.shape[-2], int) and a.shape[-1] != b.shape[-2]:
        raise Unsupported(f"it multiplies matrices of shapes {a.static_shape} and {b.static_shape}")
    if b.rank == 2:
        return _dense(a, b)
    shape = [*broadcast_shape([a.shape[:-2], b.shape[:-2]]), a.shape[-2], b.shape[-1]]
    (a, adj_x), (b, adj_y) = _or_transposed(a), _or_transposed(b)
    return op("BatchMatMulV2", a, b, shape=shape, adj_x=adj_x, adj_y=adj_y)


def _or_transposed(x: Tensor) -> tuple[Tensor, bool]:
    """The product can swap the last two axes itself. Constants never ask it to: they are transposed here, once."""
    swapped = stored(x)[1][-1] != x.rank - 1 and stored(x)[1][-2] == x.rank - 1
    return (move_axis(x, -1, -2) if swapped else x), swapped


def _dense(x: Tensor, weights: Tensor) -> Tensor:
    source, layout = stored(x)
    if source is not x and layout[-1] == x.rank - 1:  # the order of the rows does not matter
        return transpose(_dense(source, weights), layout)
    rows, weights = _flatten_in_storage(reshape(x, [product(x.shape[:-1]), x.shape[-1]]), weights)
    shape = [rows.shape[0], weights.shape[1]]
    (rows, transpose_a), (weights, transpose_b) = _or_transposed(rows), _or_transposed(weights)
    result = op("MatMul", rows, weights, shape=shape, transpose_a=transpose_a, transpose_b=transpose_b)
    return reshape(result, [*x.shape[:-1], shape[1]])


def _flatten_in_storage(rows: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Before: MatMul(Reshape(Transpose(x)), W). After: MatMul(Reshape(x), W with its rows reordered)."""
    if not (weights.is_constant and rows.op == "Reshape" and rows.inputs[0].op == "Transpose"):
        return rows, weights
    image = rows.inputs[0]
    source, layout = stored(image)
    cut = next((cut for cut in range(image.rank) if product(image.shape[cut:]) == weights.shape[0]), None)
    if cut is None or layout[:cut] != list(range(cut)):
        return rows, weights
    order = inverse([place - cut for place in layout[cut:]])
    reordered = np.transpose(weights.value.reshape(*image.shape[cut:], -1), [*order, len(order)])
    return reshape_stored(source, rows.shape), constant(reordered.reshape(weights.shape))
