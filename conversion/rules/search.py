"""Sorting, and operators whose result size depends on the data."""

from __future__ import annotations

import numpy as np

from conversion import graph as g
from conversion.graph import Dim, Tensor
from conversion.registry import lowers
from conversion.rules.indexing import gather_elements


def _order(keys: Tensor, count: Dim, descending: bool = False) -> Tensor:
    """Positions along the last axis, best first. Equal keys keep their order."""
    if keys.dtype == np.uint64:  # flipping the top bit makes signed comparison give the unsigned order
        keys = g.elementwise("BitwiseXor", g.cast(keys, np.int64), -(2**63))
    keys = g.cast(keys, keys.dtype if keys.is_float else np.int64)
    if not descending:
        keys = -keys if keys.is_float else g.elementwise("Invert", keys)
    shape = [*keys.shape[:-1], count]
    top = g.op("TopKV2", keys, g.cast(count, np.int32), shape=shape)
    return g.cast(g.output(top, 1, np.int32, shape), np.int64)


@lowers("TopK")
def top_k(x: Tensor, /, k: Dim, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    indices = g.move_axis(_order(g.move_axis(x, axis, -1), k, bool(largest)), -1, axis)
    return gather_elements(x, indices, axis=axis), indices


@lowers("Unique")
def unique(x: Tensor, /, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    x, axis = (g.reshape(x, [-1]), 0) if axis is None else (x, axis)
    rows = g.reshape(g.move_axis(x, axis, 0), [x.shape[axis], -1])
    length, width = rows.shape

    def by_column(step: Tensor, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        keys = g.gather(g.gather(rows, width - 1 - step, 1), states[0], 0)
        return [g.gather(states[0], _order(keys, length), 0)], []

    [order], _ = g.scan(by_column, width, [g.arange(length)])  # stable sorts, starting from the last column
    ordered = g.gather(rows, order, 0)
    previous = g.gather(ordered, g.maximum(g.arange(length) - 1, 0), 0)
    is_new = ~g.reduce("All", g.equal(ordered, previous), [1]) | g.equal(g.arange(length), 0)
    first = g.gather(order, g.nonzero(is_new)[:, 0], 0)
    groups = g.gather(g.op("Cumsum", g.cast(is_new, np.int64), 0, shape=[length]) - 1, _order(order, length), 0)
    if not sorted:
        appearance = _order(first, first.shape[0])
        first, groups = g.gather(first, appearance, 0), g.gather(_order(appearance, first.shape[0]), groups, 0)
    counts = g.op("UnsortedSegmentSum", g.full([length], 1, np.int64), groups, first.shape[0], shape=first.shape)
    return g.gather(x, first, axis), first, groups, counts


@lowers("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Dim = 0,
    iou_threshold: Tensor | float = 0.0,
    score_threshold: Tensor | float = -np.inf,
    /,
    *,
    center_point_box: int = 0,
) -> Tensor:
    if center_point_box:
        boxes = g.concat([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)
    iou, floor = (g.reshape(g.as_tensor(value, np.float32), []) for value in (iou_threshold, score_threshold))
    limit = g.cast(g.minimum(most, boxes.shape[1]), np.int32)
    iou = iou * (1 + 2**-23)  # TensorFlow suppresses at the threshold, ONNX only above it

    def one_class(step: Tensor, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        image, label = step // scores.shape[1], step % scores.shape[1]
        candidates = g.gather(boxes, image, 0), g.gather(g.gather(scores, image, 0), label, 0)
        kept = g.op("NonMaxSuppressionV3", *candidates, limit, g.minimum(iou, 1), floor, shape=[None], dtype=np.int32)
        columns = [g.broadcast_to(column, kept.shape) for column in (image, label, g.cast(kept, np.int64))]
        return [g.concat([states[0], g.stack(columns, 1)], 0)], []

    return g.scan(one_class, scores.shape[0] * scores.shape[1], [g.constant(np.zeros([0, 3], np.int64))])[0][0]
