"""Convolution and pooling, as Lite runs them best."""

from __future__ import annotations

import functools

from conversion import graph as g
from conversion.graph import Dim, Tensor
from conversion.graph.checks import EXPECT_FINITE
from conversion.graph.operators import GROUPS
from conversion.graph.passes.convolution import Layer
from conversion.graph.passes.driver import Context, rewrites
from conversion.graph.windows import Window, with_named_padding

_MOST_DEPTHWISE_TAPS = 25


@rewrites("Convolution")
def split_large_depthwise(tensor: Tensor, _: Context) -> Tensor | None:
    """XNNPACK has fast depthwise kernels of up to 25 taps, and past that takes several times as long for each.

    The rows are dealt out in turn. So most parts span the kernel's centre, and need no cropped copy of the image.

    before:  Convolution(x, 7x7 depthwise kernel)
    after:   the sum of three, with the kernel's rows 0, 2 and 4, its rows 1, 3 and 5, and its row 6
    """
    layer = Layer.of(tensor)
    if not layer.is_depthwise:
        return None
    rows, columns = layer.axes
    together = _MOST_DEPTHWISE_TAPS // columns.kernel
    if not 0 < together < rows.kernel or layer.kernel.shape[-1] != layer.groups:
        return None
    full_parts = rows.kernel // together
    dealt = full_parts * together
    parts = [range(first, dealt, full_parts) for first in range(full_parts)] + [range(dealt, rows.kernel)]
    results = [g.op("Identity", _convolved_with(layer, part), shape=tensor.shape) for part in parts if part]
    return functools.reduce(Tensor.__add__, results)


def _convolved_with(layer: Layer, part: range) -> Tensor:
    """What some rows of its kernel add to the result of `layer`."""
    image, kernel, (rows, columns), groups = layer
    before, after = rows.padding
    before, after = before - part[0] * rows.dilation, after - (rows.kernel - 1 - part[-1]) * rows.dilation
    is_fixed = all(isinstance(size, int) for size in (rows.size, before, after))
    if is_fixed and (height := rows.size + min(before, 0) + min(after, 0)) > 0:
        image = g.narrow(image, 1, max(-before, 0), height)
        before, after = max(before, 0), max(after, 0)
    else:
        image, before, after = g.pad(image, {1: (before, after)}), 0, 0
    down = Window(image.shape[1], len(part), rows.stride, rows.dilation * part.step, before, after)
    return g.convolution(image, kernel[part.start : part.stop : part.step], [down, columns], groups)


@rewrites("Convolution")
def convolve_as_is(tensor: Tensor, _: Context) -> Tensor:
    """Lite's kernels take groups, dilations and unequal strides, and XNNPACK fuses a Pad with them.

    before:  Convolution(x)
    after:   Conv2D(x), Conv3D(x) or DepthwiseConv2dNative(x), behind a Pad unless the padding is SAME
    """
    layer = Layer.of(tensor)
    image, kernel, axes, groups = layer
    name = f"Conv{len(axes)}D"
    if layer.is_depthwise:
        name, kernel = "DepthwiseConv2dNative", g.reshape(kernel, [*kernel.shape[:2], groups, -1])
    image, padding = with_named_padding(image, axes)
    strides, dilations = [1, *(w.stride for w in axes), 1], [1, *(w.dilation for w in axes), 1]
    result = g.op(name, image, kernel, shape=tensor.shape, padding=padding, strides=strides, dilations=dilations)
    if layer.is_grouped:
        result.attributes[GROUPS] = groups
    return result


@rewrites("MaxPool3D", "AvgPool3D")
def pool_volumes_in_two_steps(tensor: Tensor, _: Context) -> Tensor:
    """Lite pools images only.

    before:  MaxPool3D(x)
    after:   MaxPool over depth (MaxPool over height and width (x))
    """
    [x] = tensor.inputs
    batch, depth, *_sizes, channels = x.shape
    _batch, new_depth, height, width, _channels = tensor.shape
    kernel, strides = tensor.attributes["ksize"], tensor.attributes["strides"]

    def pooled(image: Tensor, shape: list[Dim], kernel: list[int], strides: list[int]) -> Tensor:
        options = {"ksize": [1, *kernel, 1], "strides": [1, *strides, 1], "padding": tensor.attributes["padding"]}
        return g.op(tensor.op.removesuffix("3D"), image, shape=shape, **options)

    planes = g.reshape(x, [batch * depth, *x.shape[2:]])
    planes = pooled(planes, [batch * depth, height, width, channels], kernel[2:4], strides[2:4])
    columns = g.reshape(planes, [batch, depth, height * width, channels])
    columns = pooled(columns, [batch, new_depth, height * width, channels], [kernel[1], 1], [strides[1], 1])
    return g.reshape(columns, tensor.shape)


@rewrites("Conv2D", "DepthwiseConv2dNative", "Conv2DBackpropInput", "AvgPool", "LRN")
def expect_finite_images(tensor: Tensor, _: Context) -> Tensor | None:
    """These kernels clamp their results, which makes a number of NaN. So `keep_non_finite` is to guard them.

    before:  AvgPool(x)
    after:   AvgPool(ExpectFinite(x))
    """
    operands = list(tensor.inputs)
    place = 2 if tensor.op == "Conv2DBackpropInput" else 0
    image = operands[place]
    if image.op == EXPECT_FINITE or image.is_constant:
        return None
    operands[place] = Tensor(EXPECT_FINITE, [image], image.dtype, image.shape)
    return tensor.with_inputs(*operands)
