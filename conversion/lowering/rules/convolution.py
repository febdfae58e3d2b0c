"""Convolution. Below the rules, images are channels-last and kernels are [..., inputs, outputs]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack

from conversion import graph as g
from conversion.errors import Invalid, Unsupported
from conversion.graph import Dim, Tensor
from conversion.lowering.registry import lowers
from conversion.lowering.rules.indexing import scatter
from conversion.lowering.rules.windows import Geometry, windows


def _with_bias(image: Tensor, bias: Tensor | None) -> Tensor:
    return g.channels_first(image if bias is None else image + bias)


def _kernel(weights: Tensor) -> Tensor:
    if not 3 <= weights.rank <= 5:
        raise Unsupported("TensorFlow convolves over one to three axes")
    return g.transpose(weights, [*range(2, weights.rank), 1, 0])


def _require_channels(x: Tensor, expected: Dim, divided: Dim, groups: int) -> None:
    """`x` must have the `expected` channels, and `groups` must share out the weights' first axis, `divided`."""
    if groups < 1 or (groups > 1 and int(divided) % groups):
        raise Invalid(f"its weights cannot be shared among {groups} groups")
    if expected == 0 or divided == 0:
        raise Unsupported("it has no channels")
    if isinstance(x.shape[1], int) and isinstance(expected, int) and x.shape[1] != expected:
        raise Invalid(f"its weights take {expected} channels, and its input has {x.shape[1]}")


@lowers("Conv", widen=True)
def conv(
    x: Tensor, weights: Tensor, bias: Tensor | None = None, /, *, group: int = 1, **geometry: Unpack[Geometry]
) -> Tensor:
    axes = windows(x.shape[2:], geometry, weights.shape[2:])
    inputs = weights.shape[1] if group == 1 else int(weights.shape[1]) * group
    _require_channels(x, inputs, weights.shape[0], group)
    return _with_bias(g.convolution(g.channels_last(x), _kernel(weights), axes, group), bias)


@lowers("ConvTranspose", widen=True)
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    /,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **geometry: Unpack[Geometry],
) -> Tensor:
    axes, auto_pad = windows(x.shape[2:], geometry, weights.shape[2:]), geometry.get("auto_pad", "NOTSET")
    _require_channels(x, weights.shape[0], weights.shape[0], group)
    if len(output_padding) not in (0, len(axes)) or 0 < len(output_shape) < len(axes):
        raise Invalid(f"its output_padding or output_shape is not that of {len(axes)} axes")
    strides, dilations = [window.stride for window in axes], [window.dilation for window in axes]
    full = g.transposed_convolution(g.channels_last(x), _kernel(weights), strides, dilations, group)
    widths = {}
    for axis, (window, extra) in enumerate(zip(axes, output_padding or [0] * len(axes), strict=True), 1):
        before, after = window.before, window.after
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - 1 - len(axes)] if output_shape else window.size * window.stride
            total = full.shape[axis] + extra - wanted
            before = g.maximum(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        widths[axis] = (-before, extra - after)
    return _with_bias(g.pad(full, widths), bias)


@lowers("Col2Im", widen=True)
def col2im(
    x: Tensor, image_shape: Sequence[Dim], block_shape: Sequence[int], /, **geometry: Unpack[Geometry]
) -> Tensor:
    axes = windows(image_shape, geometry, block_shape)
    sizes, rank = [w.size + w.before + w.after for w in axes], len(axes)
    places = g.constant(0)
    for axis, (window, size) in enumerate(zip(axes, sizes, strict=True)):  # laid out as [*kernel, *steps]
        taps = g.transpose(window.positions() + window.before, [1, 0])
        places = places * size + g.unsqueeze(taps, [other for other in range(2 * rank) if other % rank != axis])
    n, channels = x.shape[0], x.shape[1] // g.product(block_shape)
    updates = g.move_axis(g.reshape(x, [n, channels, -1]), -1, 0)
    canvas = scatter(g.full([g.product(sizes), n, channels], 0, x.dtype), places, updates, "add")
    canvas = g.reshape(g.move_axis(canvas, 0, -1), [n, channels, *sizes])
    return g.pad(canvas, {axis: (-w.before, -w.after) for axis, w in enumerate(axes, 2)})
