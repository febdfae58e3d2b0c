"""Sorting, and operators whose result size depends on the data."""

from __future__ import annotations

import numpy as np

from conversion import graph as g
from conversion.graph import Dim, Tensor
from conversion.lowering.registry import lowers
from conversion.lowering.rules.indexing import take_along


def _ranks(x: Tensor) -> Tensor:
    """Integers in the order of `x`, with NaN above infinity. TensorFlow's sorting has no place for NaN."""
    if x.dtype == np.uint64:  # flipping the top bit makes signed comparison give the unsigned order
        return g.elementwise("BitwiseXor", g.cast(x, np.int64), -(2**63))
    if not x.is_float:
        return g.cast(x, np.int64)
    floats, integers = (np.float64, np.int64) if x.dtype == np.float64 else (np.float32, np.int32)
    # The bits of a float that is not negative grow with its value, and those of every NaN pass infinity's.
    bits = g.elementwise("Bitcast", g.elementwise("Abs", g.cast(x, floats)), dtype=integers)
    magnitudes = g.minimum(bits, np.array(np.inf, floats).view(integers) + 1)
    return g.where(x < 0, -magnitudes, magnitudes)


def _order(keys: Tensor, count: Dim, descending: bool = False) -> Tensor:
    """Positions along the last axis, best first. Equal keys keep their order."""
    keys = _ranks(keys) if descending else -1 - _ranks(keys)
    shape = [*keys.shape[:-1], count]
    top = g.op("TopKV2", keys, g.cast(count, np.int32), shape=shape)
    return g.cast(g.output(top, 1, np.int32, shape), np.int64)


@lowers("TopK")
def top_k(x: Tensor, /, k: Dim, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    indices = g.move_axis(_order(g.move_axis(x, axis, -1), k, bool(largest)), -1, axis)
    return take_along(x, indices, axis), indices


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
    score_threshold: Tensor | None = None,
    /,
    *,
    center_point_box: int = 0,
) -> Tensor:
    boxes = g.expect_finite(boxes)
    if center_point_box:
        boxes = g.concat([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)
    iou = g.reshape(g.as_tensor(iou_threshold, np.float32), [])
    limit = g.minimum(most, boxes.shape[1])

    def of_class(number: Tensor) -> Tensor:
        image, label = number // scores.shape[1], number % scores.shape[1]
        own_scores = g.gather(g.gather(scores, image, 0), label, 0)
        kept = _survivors(g.gather(boxes, image, 0), own_scores, limit, iou, score_threshold)
        return g.stack([g.broadcast_to(column, kept.shape) for column in (image, label, kept)], 1)

    def step(number: Tensor, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [g.concat([states[0], of_class(number)], 0)], []

    if scores.shape[:2] == (1, 1):
        return of_class(g.constant(0))
    [selected], _ = g.scan(step, scores.shape[0] * scores.shape[1], [g.constant(np.zeros([0, 3], np.int64))])
    return selected


def _survivors(boxes: Tensor, scores: Tensor, limit: Dim, iou: Tensor, score_threshold: Tensor | None) -> Tensor:
    """The positions of the boxes that no better one overlaps by more than `iou`. Of equal scores, the first is better.

    Each TensorFlow breaks ties in its own way, so the kernel is given sorted boxes, and scores that never tie.
    """
    count = scores.shape[0]
    order = _order(scores, count, descending=True)
    corners = g.cast(g.gather(boxes, order, 0), np.float32)
    passes = (
        g.constant(True) if score_threshold is None else g.gather(scores, order, 0) > g.reshape(score_threshold, [])
    )
    # A box that cannot overlap enough is kept without asking: TensorFlow 1.15 would select it again and again.
    area = g.elementwise("Abs", (corners[:, 2] - corners[:, 0]) * (corners[:, 3] - corners[:, 1]))
    competes = (area > 0) & (area < area.largest_finite / 2) & (iou < 1)
    priorities = g.where(passes & competes, g.cast(count - g.arange(count), np.float32), 0)
    winners = _suppress(corners, priorities, limit, _kernel_threshold(iou, g.reduce("Any", competes, [0])))
    kept = g.concat([g.cast(winners, np.int64), g.nonzero(passes & ~competes)[:, 0]], 0)
    best_first = g.gather(kept, _order(kept, g.minimum(kept.shape[0], limit)), 0)
    return g.gather(order, best_first, 0)


def _suppress(corners: Tensor, priorities: Tensor, limit: Dim, iou: Tensor) -> Tensor:
    """Boxes of priority 0 are left out. TensorFlow Lite always pads the result, so it is padded here, then cut."""
    operands = corners, priorities, g.cast(limit, np.int32), iou, np.float32(0.5)
    padded = g.op("NonMaxSuppressionV4", *operands, shape=[limit], dtype=np.int32, pad_to_max_output_size=True)
    count = g.cast(g.output(padded, 1, np.int32, []), np.int64)
    return g.narrow(padded, 0, 0, count)


def _kernel_threshold(iou: Tensor, is_needed: Tensor) -> Tensor:
    """What makes the kernel suppress only above `iou`.

    Those of TensorFlow 1.15 and Lite suppress at their threshold too, so the graph first tries it on two boxes.
    The trial reads `is_needed` so that it is run, and not folded by the kernel of whatever converts the graph.
    """
    half_overlapping = g.constant([[0, 0, 1, 2], [0, 0, 1, 1]], np.float32)
    trial = _suppress(half_overlapping, g.constant([2, 1], np.float32), 2, g.cast(is_needed, np.float32) * 0.5)
    next_float = g.elementwise("Bitcast", g.elementwise("Bitcast", iou, dtype=np.int32) + 1, dtype=np.float32)
    just_above = g.maximum(next_float, np.finfo(np.float32).tiny)  # TensorFlow takes anything smaller for 0
    return g.minimum(g.where(g.equal(trial.shape[0], 2), iou, just_above), 1)
