"""One dense layer that stands for several, such as attention's query, key and value."""

from __future__ import annotations

import collections
import functools
from typing import NamedTuple

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.folding import NUMPY
from conversion.graph.layout import reshape_stored
from conversion.graph.passes.layer_folding import channel_step
from conversion.graph.passes.work_saving.wiring import Builder, Wiring, is_dense, planned


class Part(NamedTuple):
    """Some columns of a dense layer's result."""

    product: Tensor
    bias: np.ndarray  # of the whole layer
    columns: np.ndarray
    path: list[Tensor]  # from the product to the slice that takes this part


@planned
def split_packed_layers(wiring: Wiring) -> dict[Tensor, Builder]:
    """Each part is then computed where it is needed, and can take in the scale that follows it.

    before:  Gather(Reshape(MatMul(x, W)), 0), and likewise 1 and 2
    after:   Reshape(MatMul(x, a third of W)), three times
    """
    parts_of = collections.defaultdict(list)
    for tensor in wiring.order:
        if tensor.op in ("GatherV2", "StridedSlice") and (part := _as_part(tensor)):
            parts_of[part.product].append(part)
    chosen = [part for parts in parts_of.values() if _replace_the_whole(parts, wiring) for part in parts]
    return {part.path[-1]: functools.partial(_as_own_layer, part) for part in chosen}


def _as_part(selection: Tensor) -> Part | None:
    """Not for a single matrix, as in a recurrent cell: there the calls cost more than the copies."""
    view, *bounds = selection.inputs
    if view.rank < 3 or not all(bound.is_constant for bound in bounds):
        return None
    x, path, shifts = view, [selection], []
    while not is_dense(x):
        path.insert(0, x)
        if step := channel_step(x, ("AddV2",)):
            shifts.append((x.shape[-1], step.values))
        elif x.op != "Reshape":
            return None
        x = step.x if step else x.inputs[0]
    width = int(x.shape[1])
    columns = _selected_columns(selection, width)
    if columns is None or any(size != width for size, _ in shifts):
        return None
    return Part(x, sum((values for _, values in shifts), np.zeros(width, x.dtype)), columns, [x, *path])


def _selected_columns(selection: Tensor, width: int) -> np.ndarray | None:
    """None unless `selection` keeps every row, and the rank."""
    view, *bounds = selection.inputs
    first = next((axis for axis in range(view.rank) if g.product(view.shape[axis:]) == width), None)
    if first is None or selection.rank != view.rank or selection.shape[:first] != view.shape[:first]:
        return None
    if selection.op == "GatherV2":
        keeps_rows = int(bounds[1]) >= first and (bounds[0].value < view.shape[int(bounds[1])]).all()
    else:
        keeps_rows = "shrink_axis_mask" not in selection.attributes and (bounds[2].value[:first] == 1).all()
    if not keeps_rows:
        return None
    one_row = np.arange(width).reshape([1] * first + list(view.shape[first:]))
    columns = np.ravel(NUMPY[selection.op](one_row, *(bound.value for bound in bounds), **selection.attributes))
    return columns if columns.size else None


def _replace_the_whole(parts: list[Part], wiring: Wiring) -> bool:
    """Whether no column would be computed twice."""
    on_the_way = {tensor for part in parts for tensor in part.path[:-1]}
    allowed = on_the_way | {part.path[-1] for part in parts}
    columns = np.concatenate([part.columns for part in parts])
    return len(np.unique(columns)) == len(columns) and all(set(wiring.users[x]) <= allowed for x in on_the_way)


def _as_own_layer(part: Part, selection: Tensor) -> Tensor:
    rows, weights = part.product.inputs
    result = rows @ g.constant(weights.value[:, part.columns]) + part.bias[part.columns]
    return reshape_stored(result, selection.shape)
