"""torchvision's detectors, without the Python loops and branches on what was detected and on the image's size."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._python_dispatch import _disable_current_modes

from conversion.sources.pytorch.calling import Arguments
from conversion.sources.pytorch.replacing import as_size, is_a, replaces

if TYPE_CHECKING:
    from torchvision.models.detection._utils import BoxCoder
    from torchvision.models.detection.ssd import SSD
    from torchvision.models.detection.transform import GeneralizedRCNNTransform

_DETECTION = "torchvision.models.detection"


def varying_axes(module: nn.Module, name: str, rank: int) -> list[int]:
    """A detector resizes its images itself. Their number is fixed, since each has outputs of its own."""
    return [rank - 2, rank - 1] if rank in (3, 4) and any(map(_is_detector, module.modules())) else []


def with_images_as_one_list(module: nn.Module, arguments: Arguments) -> Arguments:
    """An example that is a list means several arguments, but `[image]` is how a detector is always called."""
    are_images = bool(arguments.args) and all(isinstance(x, Tensor) and x.dim() == 3 for x in arguments.args)
    return Arguments((list(arguments.args),), arguments.kwargs) if are_images and _is_detector(module) else arguments


def _is_detector(module: nn.Module) -> bool:
    return is_a(getattr(module, "transform", None), f"{_DETECTION}.transform:GeneralizedRCNNTransform")


def _is_fixed(*sizes: int) -> bool:
    return all(isinstance(size, int) for size in sizes)


@replaces(f"{_DETECTION}.transform:_resize_image_and_masks")
def resize_image(
    image: Tensor, shortest: int, longest: int, target: None = None, fixed_size: Sequence[int] | None = None
) -> tuple[Tensor, None]:
    """In float64, as Python computes it: whether 800 / 333 * 333 reaches 800 decides the size."""
    if fixed_size is not None or target is not None or _is_fixed(*image.shape[-2:]):
        return NotImplemented
    height, width, low, high = (torch.full([], size).double() for size in (*image.shape[-2:], shortest, longest))
    scale = torch.minimum(low / torch.minimum(height, width), high / torch.maximum(height, width))
    size = as_size(height * scale), as_size(width * scale)
    return functional.interpolate(image[None], size, mode="bilinear", align_corners=False)[0], None


@replaces(f"{_DETECTION}.transform:GeneralizedRCNNTransform.batch_images")
def batch_images(self: GeneralizedRCNNTransform, images: Sequence[Tensor], size_divisible: int = 32) -> Tensor:
    def padded(sizes: Sequence[int]) -> int:
        if _is_fixed(*sizes):
            return -(-max(sizes) // size_divisible) * size_divisible
        largest = torch.stack([torch.full([], size) for size in sizes]).max()
        return as_size((largest + size_divisible - 1) // size_divisible) * size_divisible

    height, width = padded([x.shape[1] for x in images]), padded([x.shape[2] for x in images])
    return torch.cat([functional.pad(x[None], (0, width - x.shape[2], 0, height - x.shape[1])) for x in images])


@replaces(f"{_DETECTION}.transform:resize_boxes")
def resize_boxes(boxes: Tensor, original_size: Sequence[int], new_size: Sequence[int]) -> Tensor:
    pairs = zip(new_size, original_size, strict=True)
    down, across = (torch.full([], new).float() / torch.full([], old).float() for new, old in pairs)
    return boxes * torch.stack([across, down, across, down])


@replaces(f"{_DETECTION}._utils:_topk_min")
def at_most(input: Tensor, orig_kval: int, axis: int) -> int:
    return torch.sym_min(orig_kval, input.shape[axis])  # type: ignore[return-value]


@replaces(f"{_DETECTION}._utils:BoxCoder.decode")
def decode(self: BoxCoder, rel_codes: Tensor, boxes: Sequence[Tensor]) -> Tensor:
    return self.decode_single(rel_codes.flatten(1), torch.cat(list(boxes))).unflatten(1, (-1, 4))


@replaces(f"{_DETECTION}.ssd:SSD.postprocess_detections")
def ssd_detections(
    self: SSD,
    head_outputs: Mapping[str, Tensor],
    image_anchors: Sequence[Tensor],
    image_shapes: Sequence[Sequence[int]],
) -> list[dict[str, Tensor]]:
    """All classes at once. Those of a class's best that pass the threshold are the best of those that pass."""
    from torchvision.ops import batched_nms, clip_boxes_to_image

    detections, all_scores = [], head_outputs["cls_logits"].softmax(-1)
    for image, (anchors, shape) in enumerate(zip(image_anchors, image_shapes, strict=True)):
        boxes = clip_boxes_to_image(
            self.box_coder.decode_single(head_outputs["bbox_regression"][image], anchors), shape
        )
        by_class = all_scores[image, :, 1:].T  # class 0 is the background
        by_class = by_class.masked_fill(~(by_class > self.score_thresh), -torch.inf)  # or NaN would be the best
        best, places = _top_k(by_class, at_most(by_class, self.topk_candidates, 1))
        classes, ranks = torch.where(best > self.score_thresh)
        found = {"boxes": boxes[places[classes, ranks]], "scores": best[classes, ranks], "labels": classes + 1}
        kept = batched_nms(*found.values(), self.nms_thresh)[: self.detections_per_img]
        detections.append({name: values[kept] for name, values in found.items()})
    return detections


def _top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Any order of equal scores is right. This takes the one that PyTorch gives a row of equal scores, as an SSD has
    before it is trained, so that a first trial of such a model finds the same boxes in both frameworks."""
    count = scores.shape[1]
    if not _is_fixed(count):
        return scores.topk(k)
    with _disable_current_modes():
        first = torch.zeros(count).topk(k).indices.tolist()
    order = torch.tensor(list(dict.fromkeys([*first, *range(count)])))
    best, places = scores.index_select(1, order).topk(k)
    return best, order[places]


@replaces("torchvision.ops.poolers:_multiscale_roi_align")
def multiscale_roi_align(
    features: Sequence[Tensor],
    boxes: list[Tensor],
    output_size: Sequence[int],
    sampling_ratio: int,
    scales: Sequence[float],
    level_of: Callable[[list[Tensor]], Tensor],
) -> Tensor:
    from torchvision.ops import poolers, roi_align

    if len(features) == 1:
        return NotImplemented
    regions, levels = poolers._convert_to_roi_format(boxes), level_of(boxes)
    pooled = [
        roi_align(feature, regions[levels == level], output_size, scale, sampling_ratio)
        for level, (feature, scale) in enumerate(zip(features, scales, strict=True))
    ]
    return torch.cat(pooled).index_select(0, levels.argsort(stable=True).argsort())


@replaces(f"{_DETECTION}.roi_heads:paste_masks_in_image")
def paste_masks(masks: Tensor, boxes: Tensor, img_shape: Sequence[int], padding: int = 1) -> Tensor:
    """Stretching a mask over its box is linear along each axis, so all are pasted by two matrix products."""
    from torchvision.models.detection import roi_heads

    masks, scale = roi_heads.expand_masks(masks, padding)
    left, top, right, bottom = roi_heads._onnx_expand_boxes(boxes, scale).long().unbind(1)
    rows = _stretching(top, bottom, img_shape[0], masks.shape[2])
    columns = _stretching(left, right, img_shape[1], masks.shape[3])
    return torch.bmm(torch.bmm(rows, masks[:, 0]), columns.transpose(1, 2))[:, None]


def _stretching(first: Tensor, last: Tensor, pixels: int, cells: int) -> Tensor:
    """[boxes, pixels, cells]: the weights of bilinear resizing onto the pixels `first` to `last`, and 0 outside."""
    offsets, lengths = (torch.arange(pixels) - first[:, None]).float(), (last - first + 1)[:, None].float()
    sources = (offsets + 0.5) * (torch.full([], float(cells)) / lengths.clamp(min=1)) - 0.5
    weights = (1 - (sources.clamp(0, cells - 1)[..., None] - torch.arange(cells)).abs()).relu()
    return weights * ((offsets >= 0) & (offsets < lengths))[..., None]
