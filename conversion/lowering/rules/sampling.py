"""Reading an image at computed, fractional positions."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Literal, TypedDict, Unpack

import numpy as np

from conversion import graph as g
from conversion.errors import Unsupported
from conversion.graph import Tensor
from conversion.lowering.registry import lowers
from conversion.lowering.rules.resize import cubic_weight, linear_weight
from conversion.lowering.rules.windows import Geometry, windows


def _reflected(place: Tensor, size: Tensor, align_corners: int) -> Tensor:
    low, span = (0.0, g.maximum(size - 1, 1e-6)) if align_corners else (-0.5, size)
    distance, period = g.elementwise("Abs", place - low), g.elementwise("Abs", 2 * span)
    return span - g.elementwise("Abs", distance % period - span) + low


def _sample(
    x: Tensor,
    images: Tensor,
    places: Sequence[Tensor],
    mode: str = "linear",
    padding: str = "zeros",
    align_corners: int = 0,
) -> Tensor:
    """The channels of `x[images]` at `places`, which are in pixels, one tensor for each spatial axis. Channels last."""
    x = g.expect_finite(x)  # a tap outside the image reads a pixel too, with weight 0
    choices: list[list[tuple[Tensor, Tensor]]] = []
    for place, length in zip(places, x.shape[2:], strict=True):
        size = g.cast(length, place.dtype)
        if padding != "zeros" and mode != "cubic":  # the cubic kernel pads each of its taps instead
            place = g.clip(_reflected(place, size, align_corners) if padding == "reflection" else place, 0, size - 1)
        base = g.elementwise("Rint" if mode == "nearest" else "Floor", place)
        choices.append([])
        for offset in {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]:
            tap = base + offset
            weight = (cubic_weight if mode == "cubic" else linear_weight)((base if mode == "nearest" else place) - tap)
            inside = g.clip(_reflected(tap, size, align_corners) if padding == "reflection" else tap, 0, size - 1)
            weight = g.where(g.equal(tap, inside), weight, 0) if padding == "zeros" else weight
            choices[-1].append((g.clip(g.cast(inside + 0.5, np.int64), 0, length - 1), weight))
    pixels = g.reshape(g.channels_last(x), [g.product([x.shape[0], *x.shape[2:]]), x.shape[1]])
    total = g.constant(0, places[0].dtype)
    for corner in itertools.product(*choices):
        row, weight = images, g.constant(1, total.dtype)
        for (index, factor), length in zip(corner, x.shape[2:], strict=True):
            row, weight = row * length + index, weight * factor
        total = total + g.cast(g.gather(pixels, row, 0), weight.dtype) * weight[..., None]
    return g.cast(total, x.dtype)


@lowers("GridSample", widen=True)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    /,
    *,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: int = 0,
) -> Tensor:
    grid, places = g.expect_finite(grid), []
    for axis, length in enumerate(x.shape[2:]):
        unit, size = grid[..., x.rank - 3 - axis] + 1, g.cast(length, grid.dtype)
        places.append(unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2)
    images = g.along(g.arange(x.shape[0]), 0, x.rank - 1)
    return g.channels_first(_sample(x, images, places, mode.removeprefix("bi"), padding_mode, align_corners))


@lowers("RoiAlign", since=16)
def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    /,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    if mode != "avg":
        raise Unsupported("its mode is max, on which ONNX's text and its runtimes disagree")
    centred = coordinate_transformation_mode == "half_pixel"
    boxes = g.expect_finite(boxes) * spatial_scale - 0.5 * centred
    places, weights = [], []
    for column, bins, length in [(1, output_height, x.shape[2]), (0, output_width, x.shape[3])]:
        start, extent = boxes[:, column, None, None], (boxes[:, column + 2] - boxes[:, column])[:, None, None]
        step = (extent if centred else g.maximum(extent, 1)) / bins
        count = g.constant(sampling_ratio, x.dtype) if sampling_ratio > 0 else g.elementwise("Ceil", step)
        samples = g.arange(g.cast(g.maximum(g.reduce("Max", count, range(count.rank)), 1), np.int64), x.dtype)
        # In torchvision's order of rounding, which decides whether a sample on the edge counts.
        place = start + step * g.arange(bins, x.dtype)[:, None] + (samples + 0.5) * step / g.maximum(count, 1)
        counts = (samples < count) & (place >= -1) & (place <= g.cast(length, x.dtype))
        places.append(place)  # [boxes, bins, samples]
        weights.append(g.cast(counts, x.dtype) / g.maximum(count, 1))
    rows, columns = (..., None, None), (slice(None), None, None)
    values = _sample(
        x, g.along(g.cast(images, np.int64), 0, 5), [places[0][rows], places[1][columns]], padding="border"
    )
    return g.channels_first(g.reduce("Sum", values * (weights[0][rows] * weights[1][columns])[..., None], [2, 4]))


class _RoiOptions(TypedDict, total=False):
    mode: str
    output_height: int
    output_width: int
    sampling_ratio: int
    spatial_scale: float


@lowers("RoiAlign")
def unshifted_roi_align(x: Tensor, boxes: Tensor, images: Tensor, /, **options: Unpack[_RoiOptions]) -> Tensor:
    return roi_align(x, boxes, images, coordinate_transformation_mode="output_half_pixel", **options)


@lowers("DeformConv", widen=True)
def deform_conv(
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | float = 0,
    mask: Tensor | None = None,
    /,
    *,
    group: int = 1,
    offset_group: int = 1,
    **geometry: Unpack[Geometry],
) -> Tensor:
    axes = windows(x.shape[2:], geometry, weights.shape[2:])
    n, rank, kernel, steps = x.shape[0] * offset_group, len(axes), weights.shape[2:], offsets.shape[2:]
    offsets, places = g.reshape(g.expect_finite(offsets), [n, g.product(kernel), rank, -1]), []
    for axis, window in enumerate(axes):
        taps = g.unsqueeze(g.transpose(window.positions(), [1, 0]), [a for a in range(2 * rank) if a % rank != axis])
        regular = g.reshape(g.broadcast_to(g.cast(taps, x.dtype), [*kernel, *steps]), [g.product(kernel), -1])
        places.append(regular + offsets[:, :, axis])
    values = _sample(g.reshape(x, [n, -1, *x.shape[2:]]), g.along(g.arange(n), 0, 3), places)
    values = values if mask is None else values * g.reshape(mask, [*values.shape[:3], 1])
    patches = g.reshape(g.channels_first(values), [x.shape[0], group, g.product(weights.shape[1:]), g.product(steps)])
    y = g.reshape(weights, [group, -1, patches.shape[2]]) @ patches
    return g.reshape(y, [x.shape[0], weights.shape[0], *steps]) + g.along(g.as_tensor(bias, x.dtype), 1, x.rank)
