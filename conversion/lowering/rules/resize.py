"""Resizing: one axis at a time as a weighted sum of gathers, or by TensorFlow's kernels where they agree."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from conversion import graph as g
from conversion.errors import Invalid, Unsupported
from conversion.graph import Dim, Tensor
from conversion.lowering.registry import lowers

Mode = Literal["nearest", "linear", "cubic"]
Transformation = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]


class Axis(NamedTuple):
    old: Dim
    new: Dim
    scale: Tensor  # float64, and not always new / old
    exact: bool  # whether it is
    crop: tuple[float, float] = (0.0, 1.0)


def _real(size: Dim | float) -> Tensor:
    return g.cast(size, np.float64)


def _floor(x: Tensor) -> Tensor:
    return g.elementwise("Floor", x)


def _whole(x: Tensor) -> Dim:
    size = g.cast(_floor(x), np.int64)
    return int(size) if size.is_constant else size


def _by_scale(old: Dim, scale: float) -> Axis:
    if scale == int(scale):
        return Axis(old, old * int(scale), _real(scale), True)
    new = _whole(g.cast(old, np.float32) * scale)  # in float32, 10 * 0.7 is 7, as the model's author meant
    return Axis(old, new, _real(scale), isinstance(old, int) and new == old * scale)


def _by_sizes(olds: Sequence[Dim], news: Sequence[Dim], policy: str) -> list[Axis]:
    axes = [Axis(old, new, _real(new) / _real(old), True) for old, new in zip(olds, news, strict=True)]
    if policy == "stretch":
        return axes
    scale = functools.reduce(g.minimum if policy == "not_larger" else g.maximum, [axis.scale for axis in axes])
    return [Axis(old, _whole(scale * _real(old) + 0.5), scale, False) for old in olds]


def _sources(axis: Axis, transformation: str) -> Tensor:
    """Where each new pixel lies among the old ones."""
    places, old, new = g.arange(axis.new, np.float64), _real(axis.old), _real(axis.new)
    unscaled = (lambda x: x * old / new) if axis.exact else (lambda x: x / axis.scale)  # keeps whole numbers whole
    centred, (start, end) = unscaled(places + 0.5) - 0.5, axis.crop
    cropped = g.where(new > 1, places * (end - start) / (new - 1) + start, (start + end) / 2) * (old - 1)
    return {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + old / 2 * (1 - new / (old * axis.scale)),
        "pytorch_half_pixel": g.where(new > 1, centred, places),
        "align_corners": g.where(new > 1, places * (old - 1) / (new - 1), places),
        "asymmetric": unscaled(places),
        "tf_half_pixel_for_nn": centred + 0.5,
        "tf_crop_and_resize": cropped,
    }[transformation]


_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": _floor,
    "ceil": lambda x: -_floor(-x),
    "round_prefer_floor": lambda x: -_floor(0.5 - x),
    "round_prefer_ceil": lambda x: _floor(x + 0.5),
}


def linear_weight(distance: Tensor) -> Tensor:
    return g.maximum(1 - g.elementwise("Abs", distance), 0)


def cubic_weight(distance: Tensor, a: float = -0.75) -> Tensor:
    d = g.elementwise("Abs", distance)
    return g.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, g.where(d < 2, (((d - 5) * d + 8) * d - 4) * a, 0))


def _interpolate(
    x: Tensor, axis: int, sources: Tensor, weight: Callable[[Tensor], Tensor], reach: Dim, exclude_outside: bool
) -> Tensor:
    places = _floor(sources)[:, None] + g.cast(g.arange(2 * reach) + (1 - reach), np.float64)
    inside = g.clip(places, 0, _real(x.shape[axis] - 1))
    weights = weight(places - sources[:, None])
    weights = g.where(g.equal(places, inside), weights, 0) if exclude_outside else weights
    weights = g.cast(weights / g.reduce("Sum", weights, [1], keep=True), x.dtype)
    taps = g.gather(x, g.cast(inside, np.int64), axis)
    return g.reduce("Sum", taps * g.reshape(weights, [*weights.shape, *[1] * (x.rank - 1 - axis)]), [axis + 1])


def _native(x: Tensor, name: str, plan: dict[int, Axis], **options: bool) -> Tensor:
    n, channels, *sizes = (plan[axis].new if axis in plan else size for axis, size in enumerate(x.shape))
    return g.channels_first(
        g.op(name, g.channels_last(x), g.vector(sizes, np.int32), shape=[n, *sizes, channels], dtype=x.dtype, **options)
    )


@lowers("Resize", since=11, widen=True)
def resize(
    x: Tensor,
    roi: Sequence[float] = (),
    scales: Sequence[float] = (),
    sizes: Sequence[Dim] = (),
    /,
    *,
    mode: Mode = "nearest",
    coordinate_transformation_mode: Transformation = "half_pixel",
    nearest_mode: Literal["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"] = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
) -> Tensor:
    axes, transformation = [g.axis_of(x, axis) for axis in axes or range(x.rank)], coordinate_transformation_mode
    olds, crops = [x.shape[axis] for axis in axes], transformation == "tf_crop_and_resize"
    if len(sizes or scales) != len(axes) or (crops and len(roi) != 2 * len(axes)):
        raise Invalid(f"its scales, sizes or roi are not those of {len(axes)} axes")
    if not all(0 < size < math.inf for size in [*olds, *(sizes or scales)] if not isinstance(size, Tensor)):
        raise Unsupported("its scales and sizes must be positive")
    steps = _by_sizes(olds, sizes, keep_aspect_ratio_policy) if sizes else list(map(_by_scale, olds, scales))
    if crops:
        steps = [step._replace(crop=(roi[index], roi[index + len(axes)])) for index, step in enumerate(steps)]
    plan = {a: s for a, s in zip(axes, steps, strict=True) if not (s.exact and s.old == s.new and s.crop == (0, 1))}
    if plan and mode != "nearest":
        x = g.expect_finite(x)  # how far a NaN spreads depends on which taps of weight 0 an implementation reads
    if x.rank == 4 and x.dtype == np.float32 and plan and set(plan) <= {2, 3} and all(s.exact for s in plan.values()):
        doubling = all(s.scale.is_constant and math.log2(s.scale.value).is_integer() for s in plan.values())
        if (mode, transformation, nearest_mode) == ("nearest", "asymmetric", "floor") and doubling:
            return _native(x, "ResizeNearestNeighbor", plan)
        never_single = all(isinstance(s.new, int) and s.new > 1 for s in plan.values())
        centred = transformation == "half_pixel" or (transformation == "pytorch_half_pixel" and never_single)
        if mode == "linear" and not antialias and (centred or transformation in ("align_corners", "asymmetric")):
            return _native(
                x, "ResizeBilinear", plan, half_pixel_centers=centred, align_corners=transformation == "align_corners"
            )
    y = x if x.is_float or mode == "nearest" else g.cast(x, np.float64)
    kernel, radius = (linear_weight, 1) if mode == "linear" else (functools.partial(cubic_weight, a=cubic_coeff_a), 2)
    outside = g.constant(False)
    for axis, step in plan.items():
        sources, last = _sources(step, transformation), _real(step.old - 1)
        outside = outside | g.along((sources < 0) | (sources > last), axis, x.rank)
        if mode == "nearest":
            rounded = _real(g.cast(sources, np.float32))  # 3 / 0.6 is 5, though the scale was stored as 0.60000002
            y = g.gather(y, g.cast(g.clip(_ROUNDINGS[nearest_mode](rounded), 0, last), np.int64), axis)
        else:
            squeeze = g.minimum(step.scale, 1) if antialias else _real(1)  # shrinking widens the kernel
            weight = functools.partial(lambda factor, distance: kernel(distance * factor), squeeze)
            y = _interpolate(y, axis, sources, weight, -_whole(-radius / squeeze), bool(exclude_outside))
    y = g.where(outside, extrapolation_value, y) if crops else y
    if y.dtype != x.dtype:
        y = g.clip(g.elementwise("Rint", y), *x.limits)
    return g.cast(y, x.dtype)


@lowers("Resize", "Upsample")
def upsample(x: Tensor, /, scales: Sequence[float], *, mode: Mode | Literal["bilinear"] = "nearest") -> Tensor:
    mode = "linear" if mode == "bilinear" else mode  # its name before opset 7, which some files kept
    return resize(x, (), scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
