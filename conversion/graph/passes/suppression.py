"""Non-maximum suppression, whose kernel differs from one TensorFlow to the next."""

from __future__ import annotations

import numpy as np

from conversion import graph as g
from conversion.graph import Dim, Tensor
from conversion.graph.passes.driver import Context, rewrites


@rewrites("SuppressOverlaps")
def suppress_without_ties(tensor: Tensor, _: Context) -> Tensor:
    """Each TensorFlow breaks ties in its own way, so the kernel is given sorted boxes, and scores that never tie.

    before:  SuppressOverlaps(boxes, scores)
    after:   Gather(order, NonMaxSuppressionV4(Gather(boxes, order), ranks)), where order is TopK(scores)
    """
    boxes, scores, most, iou, *score_threshold = tensor.inputs
    [limit] = g.entries(most)
    count = scores.shape[0]
    order = g.sorted_positions(scores, count, descending=True)
    corners = g.cast(g.gather(boxes, order, 0), np.float32)
    passes = g.gather(scores, order, 0) > score_threshold[0] if score_threshold else g.constant(True)
    # A box that cannot overlap enough is kept without asking: TensorFlow 1.15 would select it again and again.
    area = g.elementwise("Abs", (corners[:, 2] - corners[:, 0]) * (corners[:, 3] - corners[:, 1]))
    competes = (area > 0) & (area < area.largest_finite / 2) & (iou < 1)
    priorities = g.where(passes & competes, g.cast(count - g.arange(count), np.float32), 0)
    winners = _suppress(corners, priorities, limit, _kernel_threshold(iou, g.reduce("Any", competes, [0])))
    kept = g.concat([g.cast(winners, np.int64), g.nonzero(passes & ~competes)[:, 0]], 0)
    best_first = g.gather(kept, g.sorted_positions(kept, g.minimum(kept.shape[0], limit)), 0)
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
    keeps_both = g.equal(g.as_tensor(trial.shape[0]), 2)
    return g.minimum(g.where(keeps_both, iou, just_above), 1)
