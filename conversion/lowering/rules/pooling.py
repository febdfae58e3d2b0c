"""Pooling. Below the rules, images are channels-last."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from conversion import graph as g
from conversion.errors import Invalid, Unsupported
from conversion.graph import Dim, Tensor
from conversion.graph.windows import Window, padded, result_shape, taps, with_named_padding
from conversion.lowering.registry import lowers
from conversion.lowering.rules.indexing import scatter, within
from conversion.lowering.rules.windows import Geometry, windows


def _has_kernel(image: Tensor, axes: Sequence[Window]) -> bool:
    return image.dtype in (np.float16, np.float32) and len(axes) <= 3 and all(w.dilation == 1 for w in axes)


def _pool(name: str, image: Tensor, axes: Sequence[Window], padding: str) -> Tensor:
    if len(axes) == 1:
        return _pool(name, image[:, None], [Window(1), *axes], padding)[:, 0]
    ksize, strides = [1, *(w.kernel for w in axes), 1], [1, *(w.stride for w in axes), 1]
    name += "3D" if len(axes) == 3 else ""
    return g.op(
        name, image, shape=result_shape(image, axes, image.shape[-1]), padding=padding, ksize=ksize, strides=strides
    )


def _mean_with_zeros(image: Tensor, axes: Sequence[Window]) -> Tensor:
    if _has_kernel(image, axes):
        return _pool("AvgPool", padded(image, axes), axes, "VALID")
    return functools.reduce(Tensor.__add__, taps(image, axes)) / g.product(w.kernel for w in axes)


@lowers("MaxPool")
def max_pool(x: Tensor, /, *, storage_order: int = 0, outputs: int, **geometry: Unpack[Geometry]) -> tuple[Tensor, ...]:
    image, axes = g.channels_last(x), windows(x.shape[2:], geometry)
    lowest = x.limits[0]
    if _has_kernel(image, axes):
        source, padding = with_named_padding(image, axes, lowest)
        peaks = _pool("MaxPool", source, axes, padding)
    else:
        peaks = functools.reduce(g.maximum, taps(image, axes, lowest))
    if outputs == 1:
        return (g.channels_first(peaks),)
    # Slide the same windows over a tensor of positions, and keep that of the first peak in each, or the last NaN.
    order = [0, 1, *reversed(range(2, x.rank))] if storage_order else range(x.rank)
    places = g.transpose(g.reshape(g.arange(g.product(x.shape)), [x.shape[axis] for axis in order]), order)
    found = g.constant(-1)
    for values, place in zip(taps(image, axes, lowest), taps(g.channels_last(places), axes, -1), strict=True):
        is_better = (found < 0) & g.equal(values, peaks)
        if x.is_float:
            is_better |= g.elementwise("IsNan", values)
        found = g.where(is_better, place, found)
    return g.channels_first(peaks), g.channels_first(found)


@lowers("AveragePool", widen=True)
def average_pool(x: Tensor, /, *, count_include_pad: int = 0, **geometry: Unpack[Geometry]) -> Tensor:
    image, axes = g.channels_last(x), windows(x.shape[2:], geometry)
    if _has_kernel(image, axes) and not count_include_pad and all(window.is_same for window in axes):
        return g.channels_first(_pool("AvgPool", image, axes, "SAME"))
    if count_include_pad and any(w.ceil and w.dilation > 1 for w in axes):
        raise Unsupported("ONNX's own tests disagree on the divisor of a dilated window that overhangs the padding")
    correction = g.constant(1, x.dtype)  # the padding counted in full; set each divisor right
    for axis, window in enumerate(axes, 1):
        if window.ceil or (not count_include_pad and window.padding != (0, 0)):
            low, high = (-window.before, window.size + window.after) if count_include_pad else (0, window.size)
            counted = g.reduce("Sum", g.cast((window.positions() >= low) & (window.positions() < high), x.dtype), [1])
            correction = correction * g.along(window.kernel / g.maximum(counted, 1), axis, x.rank)
    return g.channels_first(_mean_with_zeros(image, axes) * correction)


def _root(x: Tensor, p: int) -> Tensor:
    if p == 0:
        raise Invalid("its p is 0")
    return g.elementwise("Pow", x, 1 / p)


@lowers("LpPool", widen=True)
def lp_pool(x: Tensor, /, *, p: int = 2, **geometry: Unpack[Geometry]) -> Tensor:
    axes = windows(x.shape[2:], geometry)
    mean = _mean_with_zeros(g.channels_last(g.elementwise("Pow", g.elementwise("Abs", x), p)), axes)
    return g.channels_first(_root(mean * g.product(w.kernel for w in axes), p))


@lowers("GlobalAveragePool", widen=True)
def global_average_pool(x: Tensor, /) -> Tensor:
    return g.reduce("Mean", x, range(2, x.rank), keep=True)


@lowers("GlobalMaxPool")
def global_max_pool(x: Tensor, /) -> Tensor:
    return g.reduce("Max", x, range(2, x.rank), keep=True)


@lowers("GlobalLpPool", widen=True)
def global_lp_pool(x: Tensor, /, *, p: int = 2) -> Tensor:
    powers = g.elementwise("Pow", g.elementwise("Abs", x), p)
    return _root(g.reduce("Sum", powers, range(2, x.rank), keep=True), p)


@lowers("MaxUnpool")
def max_unpool(
    x: Tensor, indices: Tensor, shape: Sequence[Dim] | None = None, /, **geometry: Unpack[Geometry]
) -> Tensor:
    sizes = [(w.size - 1) * w.stride + w.kernel - w.before - w.after for w in windows(x.shape[2:], geometry)]
    shape = shape or [*x.shape[:2], *sizes]
    canvas = g.full([g.product(shape)], 0, x.dtype)
    return g.reshape(scatter(canvas, within(indices, canvas.shape[0]), x, "none"), shape)
