"""Sorting, and operators whose result size depends on the data."""

from __future__ import annotations

import numpy as np

from conversion import graph as g
from conversion.errors import Invalid
from conversion.graph import Dim, Tensor
from conversion.lowering.registry import lowers
from conversion.lowering.rules.indexing import take_along


@lowers("TopK")
def top_k(x: Tensor, /, k: Dim, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    indices = g.move_axis(g.sorted_positions(g.move_axis(x, axis, -1), k, bool(largest)), -1, axis)
    return take_along(x, indices, axis), indices


@lowers("Unique")
def unique(x: Tensor, /, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    x, axis = (g.reshape(x, [-1]), 0) if axis is None else (x, axis)
    rows = g.reshape(g.move_axis(x, axis, 0), [x.shape[axis], -1])
    length, width = rows.shape

    def by_column(step: Tensor, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        keys = g.gather(g.gather(rows, width - 1 - step, 1), states[0], 0)
        return [g.gather(states[0], g.sorted_positions(keys, length), 0)], []

    [order], _ = g.scan(by_column, width, [g.arange(length)])  # stable sorts, starting from the last column
    ordered = g.gather(rows, order, 0)
    previous = g.gather(ordered, g.maximum(g.arange(length) - 1, 0), 0)
    is_new = ~g.reduce("All", g.equal(ordered, previous), [1]) | g.equal(g.arange(length), 0)
    first = g.gather(order, g.nonzero(is_new)[:, 0], 0)
    groups = g.gather(
        g.op("Cumsum", g.cast(is_new, np.int64), 0, shape=[length]) - 1, g.sorted_positions(order, length), 0
    )
    if not sorted:
        appearance = g.sorted_positions(first, first.shape[0])
        first, groups = (
            g.gather(first, appearance, 0),
            g.gather(g.sorted_positions(appearance, first.shape[0]), groups, 0),
        )
    counts = g.op("UnsortedSegmentSum", g.full([length], 1, np.int64), groups, first.shape[0], shape=first.shape)
    return g.gather(x, first, axis), first, groups, counts


@lowers("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Dim = 0,
    iou_threshold: Tensor | float = 0.0,
    score_threshold: Tensor | None = None,
    /,
    *,
    center_point_box: int = 0,
) -> Tensor:
    if boxes.rank != 3 or scores.rank != 3 or boxes.static_shape[2] not in (4, None):
        raise Invalid(f"its boxes have shape {boxes.static_shape}, and its scores {scores.static_shape}")
    if score_threshold is not None:
        score_threshold = g.reshape(g.cast(score_threshold, scores.dtype), [])
    boxes = g.expect_finite(boxes)
    if center_point_box:
        boxes = g.concat([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)
    iou = g.reshape(g.as_tensor(iou_threshold, np.float32), [])
    limit = g.minimum(most, boxes.shape[1])

    def of_class(number: Tensor) -> Tensor:
        image, label = number // scores.shape[1], number % scores.shape[1]
        own_scores = g.gather(g.gather(scores, image, 0), label, 0)
        kept = g.non_max_suppression(g.gather(boxes, image, 0), own_scores, limit, iou, score_threshold)
        return g.stack([g.broadcast_to(column, kept.shape) for column in (image, label, kept)], 1)

    def step(number: Tensor, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [g.concat([states[0], of_class(number)], 0)], []

    if scores.shape[:2] == (1, 1):
        return of_class(g.constant(0))
    [selected], _ = g.scan(step, scores.shape[0] * scores.shape[1], [g.constant(np.zeros([0, 3], np.int64))])
    return selected
