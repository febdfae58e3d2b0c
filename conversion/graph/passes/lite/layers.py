"""Convolution, pooling and recurrent layers, as Lite runs them best."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from conversion import graph as g
from conversion.graph import Dim, Recurrence, Tensor
from conversion.graph.checks import EXPECT_FINITE
from conversion.graph.control import ScanStep
from conversion.graph.operators import GROUPS
from conversion.graph.passes.convolution import Layer
from conversion.graph.passes.driver import Context, rewrites
from conversion.graph.passes.recurrent import over_time
from conversion.graph.windows import Window, padded, with_named_padding

_MOST_UNROLLED_STEPS = 128
_MOST_DEPTHWISE_TAPS = 25


@rewrites("Convolution")
def split_large_depthwise(tensor: Tensor, _: Context) -> Tensor | None:
    """XNNPACK has fast depthwise kernels of up to 25 taps, and past that takes several times as long for each.

    before:  Convolution(x, 7x7 depthwise kernel)
    after:   the sum of three, each with a few rows of the kernel
    """
    layer = Layer.of(tensor)
    if not layer.is_depthwise:
        return None
    image, kernel, (rows, columns), groups = layer
    together = _MOST_DEPTHWISE_TAPS // columns.kernel
    if not 0 < together < rows.kernel or kernel.shape[-1] != groups:
        return None
    image = padded(image, [rows, columns])
    across = Window(image.shape[2], columns.kernel, columns.stride, columns.dilation)
    results = []
    for first in range(0, rows.kernel, together):
        count = min(together, rows.kernel - first)
        height = image.shape[1] - (rows.kernel - count) * rows.dilation
        band = g.narrow(image, 1, first * rows.dilation, height)
        down = Window(height, count, rows.stride, rows.dilation)
        part = g.convolution(band, kernel[first : first + count], [down, across], groups)
        results.append(g.op("Identity", part, shape=tensor.shape) if part.shape != tensor.shape else part)
    return functools.reduce(Tensor.__add__, results)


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


@rewrites("MaxPool")
def pad_rectified_with_zeros(tensor: Tensor, _: Context) -> Tensor | None:
    """XNNPACK pads with zeros only, and those beat nothing that a Relu gives.

    before:  MaxPool(PadV2(Relu(x), -inf))
    after:   MaxPool(Pad(Relu(x)))
    """
    [image] = tensor.inputs
    if not padding_never_wins(tensor) or image.inputs[0].op not in ("Relu", "Relu6"):
        return None
    return tensor.with_inputs(g.op("Pad", *image.inputs[:2], shape=image.shape))


def padding_never_wins(max_pool: Tensor) -> bool:
    """Whether its input is padded with -inf, and no window holds padding alone."""
    [image] = max_pool.inputs
    if image.op != "PadV2":
        return False
    _x, widths, filler = image.inputs
    is_lowest = filler.is_constant and filler.item() == -np.inf
    return is_lowest and widths.is_constant and bool((widths.value.max(1) < max_pool.attributes["ksize"]).all())


@rewrites("RNN", "GRU", "LSTM")
def unroll_or_loop(tensor: Tensor, _: Context) -> Tensor:
    """Lite's own LSTM is not used: it keeps its state between calls, so that a second call would answer differently.

    before:  LSTM(x)
    after:   every step of the cell, if there are few; or else While(one step, which it writes into a buffer)
    """
    layer = Recurrence.of(tensor)
    length = layer.sequence.shape[0]
    return over_time(layer, _unrolled if isinstance(length, int) and 0 < length <= _MOST_UNROLLED_STEPS else _looped)


def _unrolled(step: ScanStep, length: Dim, states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    outputs = []
    for number in range(length):
        states, [output] = step(g.constant(number), list(states))
        outputs.append(output)
    return list(states), [g.stack(outputs, 0)]


def _looped(step: ScanStep, length: Dim, states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    def turn(number: Tensor, variables: list[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        outputs, *states = variables
        following, [output] = step(number, states)
        place = g.vector([number, 0, 0], np.int32)
        outputs = Tensor("DynamicUpdateSlice", [outputs, output[None], place], outputs.dtype, outputs.shape)
        return number + 1 < length, [outputs, *following], []

    blank = g.full([length, *states[0].shape], 0, states[0].dtype)
    (outputs, *last), _ = g.loop(turn, length > 0, [blank, *states])
    return last, [outputs]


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
