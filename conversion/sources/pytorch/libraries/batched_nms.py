"""torchvision's `batched_nms` as one operator. Its Python branches on the number of boxes, and loops over classes."""

from __future__ import annotations

import onnx_ir as ir
import torch
from torch import Tensor

from conversion.sources.pytorch.replacing import replaces
from conversion.sources.pytorch.translations.layers import iou_constant, ordered_corners
from conversion.sources.pytorch.translations.table import Value, constant, like, op, positions, size_of, translates

_MOST_TO_SHIFT = 1000  # torchvision moves up to this many boxes apart by class. More it takes class by class.


@torch.library.custom_op("torch2pb::batched_nms", mutates_args=())
def _operator(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    from torchvision.ops import batched_nms

    return batched_nms(boxes, scores, idxs, iou_threshold)


@_operator.register_fake
def _result(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@replaces("torchvision.ops.boxes:batched_nms")
def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    return _operator(boxes, scores, idxs, iou_threshold)


@translates(torch.ops.torch2pb.batched_nms.default)
def _translation(boxes: Value, scores: Value, idxs: Value, iou_threshold: float) -> Value:
    """Follows both of torchvision's ways, since moving a box rounds its corners."""
    count = size_of(scores, 0)
    is_by_class = op.Greater(count, constant(_MOST_TO_SHIFT))
    spacing = op.Add(op.ReduceMax(boxes, keepdims=0), like(1, boxes))
    shifts = op.Mul(_column(op.Cast(idxs, to=boxes.dtype)), spacing)
    corners = ordered_corners(op.Where(is_by_class, boxes, op.Add(boxes, shifts)))
    groups = op.Where(is_by_class, op.Cast(idxs, to=ir.DataType.INT64), constant(0))

    _, best_first = _sorted(scores, largest=True)
    ranks, is_box = _row_for_each_group(op.Gather(groups, best_first))
    priorities = op.Cast(op.Where(is_box, op.Sub(count, ranks), constant(0)), to=ir.DataType.FLOAT)
    selected = op.NonMaxSuppression(
        op.Gather(corners, op.Gather(best_first, ranks)),
        op.Unsqueeze(priorities, constant([1])),
        size_of(ranks, 1),
        iou_constant(iou_threshold),
        constant(0.5, ir.DataType.FLOAT),
    )
    kept, _ = _sorted(op.GatherND(ranks, op.Gather(selected, constant([0, 2]), axis=1)))
    return op.Gather(best_first, kept)


def _row_for_each_group(groups: Value) -> tuple[Value, Value]:
    """A table of the positions of each group's members, and which of its cells are not padding."""
    count = op.Shape(groups)
    keys, members = _sorted(groups)
    previous = op.Gather(keys, op.Max(op.Sub(positions(size_of(groups, 0)), constant(1)), constant(0)))
    is_first = op.Or(op.Greater(keys, previous), op.Equal(positions(size_of(groups, 0)), constant(0)))
    starts = op.Gather(op.NonZero(is_first), constant(0))
    ends = op.Gather(op.Concat(starts, count, axis=0), op.Add(positions(size_of(starts, 0)), constant(1)))
    width = op.Max(op.ReduceMax(op.Sub(ends, starts), keepdims=0), constant(0))
    cells = op.Add(_column(starts), positions(width))
    is_member = op.Less(cells, _column(ends))
    return op.Gather(members, op.Where(is_member, cells, constant(0))), is_member


def _sorted(x: Value, largest: bool = False) -> tuple[Value, Value]:
    return op.TopK(x, op.Shape(x), largest=int(largest))


def _column(x: Value) -> Value:
    return op.Unsqueeze(x, constant([1]))
